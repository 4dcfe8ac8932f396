"""Units in headers are converted or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import planktune as pt
from planktune.data.units import conversion


@pytest.mark.parametrize(
    ("old", "new", "scale"),
    [
        ("µg C/L", "mmol C m-3", 1 / 12.011),
        ("mmol N m-3", "ug N l-1", 14.007),
        ("mg NO3-N/L", "mmol N m-3", 1000 / 14.007),
        ("mg NO3/L", "mmol N m-3", 1000 / (14.007 + 3 * 15.999)),
        ("nM", "mmol N m-3", 1e-3),
        ("mu mol N / l", "mmol m-3", 1),
        ("MMOL/M3", "mmol m-3", 1),
        ("µg Chl-a L⁻¹", "mg m-3", 1),
        ("gC/m2/d", "mmol C m-2 h-1", 1000 / 12.011 / 24),
        ("g C/g N", "mol C (mol N)-1", 14.007 / 12.011),
        ("10^6 cells/ml", "cells/L", 1e9),
        ("10³ cells/ml", "per ml", 1e3),
        ("µE/m**2/s", "mol photons m-2 d-1", 0.0864),
        ("milligram m-3", "mg m-3", 1),
        ("Micrograms per Liter", "mg m-3", 1),
        ("microg/l", "mg/l", 1e-3),
        ("mcg/L", "mg m-3", 1),
        ("micromoles_per_liter", "mmol N m-3", 1),
        ("millimole/meter^3", "nanomolar", 1000),
        ("millimoles per cubic metre", "mmol m-3", 1),
        ("milligrams of carbon per square meter per day", "mmol C m-2 d-1", 1 / 12.011),
        ("µg-at N/l", "mmol N m-3", 1),
        ("mg at. P m-3", "µg P/L", 30.974),
        ("microgram atoms per litre", "µM", 1),
        ("mg/l as N", "mmol N m-3", 1000 / 14.007),
        ("mg/L as NO3", "mmol N m-3", 1000 / 62.004),
        ("mg L-1 NO3-N", "mmol N m-3", 1000 / 14.007),
        ("milligrams per liter as phosphorus", "mmol P m-3", 1000 / 30.974),
        ("microEinsteins per square meter per second", "mol photons m-2 d-1", 0.0864),
        ("watts per meter squared", "mW cm-2", 0.1),
        ("degrees_Fahrenheit", "degrees K", 5 / 9),
    ],
)
def test_conversions(old, new, scale):
    assert conversion(old, new).scale == pytest.approx(scale, rel=1e-12)
    assert conversion(new, old).scale == pytest.approx(1 / scale, rel=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("µg/L", "mmol C m-3", "what is weighed"),
        ("µg N/L", "mmol C m-3", "counts N"),
        ("micrograms per liter", "mmol C m-3", "what is weighed"),
        ("mg/l as P", "mmol N m-3", "counts P"),
        ("mg/l as CaCO3", "mmol C m-3", "not a known unit"),
        ("micromoles_per_kilogram", "mmol m-3", "cannot be converted"),
        ("µmol/kg", "mmol m-3", "cannot be converted"),
        ("g/g", "mol C (mol N)-1", "cannot be converted"),
        ("µmol photons m-2 s-1", "W m-2", "cannot be converted"),
        ("RFU", "mg m-3", "not a known unit"),
        ("106 cells/ml", "per ml", "not a known unit"),
        ("9**9**9", "1", "not a known unit"),
    ],
)
def test_refusals(old, new, message):
    with pytest.raises(pt.InputError, match=message):
        conversion(old, new)


@pytest.mark.parametrize(
    "header", ["POC (µg C/L)", "poc [mg/m3]", "POC µg/L", "POC_ugC_L", "POC, mg C m^-3", "POC (ng/ml)"]
)
def test_values_errors_and_limits_follow_the_unit(mesocosm, header):
    table = {"time": [1, 2], header: [120.11, "<12.011"], "POC_sd": 1.2011}
    for source in table, pt.read_observations(table):
        found = pt.read_observations(source, model=mesocosm)
        assert_allclose(found[["value", "sigma", "limit"]], [[10, 0.1, np.nan], [1, 0.1, 1]])
        assert "to mmol C m-3 (× 0.083257)" in found.attrs["notes"][-1]


@pytest.mark.parametrize("header", ["y mg/100 ml", "y (RFU) mean", "y_µmolkg", "y [µg N/L]", "y (µg/L)"])
def test_a_unit_is_not_lost_in_a_mapping(mesocosm, header):
    with pytest.raises(pt.InputError, match=r"POC: .*units="):
        pt.read_observations({"time": [1], header: 1}, {"POC": header}, model=mesocosm)


@pytest.mark.parametrize(
    ("header", "value"),
    [
        *[(f"POC{unit}", 1 / 12.011) for unit in ("_microg_l", " (micrograms per liter)", "ugL", " in mg/m3")],
        *[(f"POC{unit}", 1 / 12.011) for unit in ("_milligram_per_cubic_meter", "..mg.m.3.", "_mg_m_3")],
        *[(f"c{unit}", 1 / 12.011) for unit in ("_microgramC_per_l", "_ug_l_as_C", "_ugC_L_mean")],
        *[(f"c{unit}", 1e-3) for unit in ("_nanomolar", "_nanomoles_per_liter", "_nM_surface", "_ng_at_l")],
        *[(f"c{unit}", None) for unit in ("_microg_l", "_microgram_per_l", "_ug", "_umol_100ml", "_um", "_ppm")],
        *[(f"c{unit}", None) for unit in ("_percent", "_cells_per_ml", "_per_ml", "_mgC_m3_day", "_g_m2", " {mg/l}")],
        *[(name, 1) for name in ("c_20_um", "c_Mg", "c_g", "c_mean", "mole_crab", "c_small", "c_w_mean")],
    ],
)
def test_a_header_that_seems_to_hold_a_unit_is_converted_or_refused(mesocosm, header, value):
    def read(**options):
        return pt.read_observations({"time": [1], header: 1}, {"POC": header}, model=mesocosm, **options)["value"][0]

    if value is None:
        with pytest.raises(pt.InputError, match=r"units=\{'POC': UNIT\}"):
            read()
        assert read(units={"POC": "mg C/L"}) == pytest.approx(1000 / 12.011)
    else:
        assert read() == pytest.approx(value)


def test_a_unit_of_another_kind_is_converted_by_a_formula(mesocosm):
    table = {"time": [1], "nitrate_micromoles_per_kg": 4}
    with pytest.raises(pt.InputError, match="COLUMN \\* FACTOR"):
        pt.read_observations(table, {"DIN": "nitrate"}, model=mesocosm)
    converted = pt.read_observations(table, {"DIN": "nitrate * 1.025"}, units={"DIN": "mmol N m-3"}, model=mesocosm)
    assert converted["value"][0] == pytest.approx(4.1)


def test_one_variable_in_two_units(mesocosm):
    table = {"time": [1, 2], "variable": "DIN", "value": [2000, 14.007], "unit": ["nM", "µg N/L"]}
    problem = pt.Problem(mesocosm, table, {"temperature": 10}, errors=pt.errors.Normal(1))
    assert problem.data.variables == ["DIN"]
    assert_allclose(problem.data.value, [2, 1])


def test_an_error_column_may_have_its_own_unit():
    table = {"time": [1], "N (µM)": 4, "N_sd (nM)": 100, "P (µM)": 2, "P_sd (%)": 10}
    assert_allclose(pt.read_observations(table)["sigma"], [0.1, 0.2])


@pytest.mark.parametrize(
    "forcing",
    [
        {"time (h)": [0, 48], "temperature (K)": [283.15, 293.15], "light [mW/cm²]": 5},
        {"day": [0, 2], "Temperature °F": [50, 68], "light": 50},
        [{"time": [0, 2], "variable": "temperature", "value": [50, 68], "unit": "°F"}, {"light (kW m-2)": 0.05}],
    ],
)
def test_forcing_is_converted(mesocosm, forcing):
    plain = mesocosm.simulate([2], {"time": [0, 2], "temperature": [10, 20], "light": 50})
    assert_allclose(mesocosm.simulate([2], forcing).PhyC, plain.PhyC, rtol=1e-12)


def test_forcing_in_a_unit_of_another_kind_is_refused(mesocosm):
    with pytest.raises(pt.InputError, match=r"light: .* cannot be converted to 'W m-2'"):
        mesocosm.simulate([2], {"time": [0, 2], "temperature": 10, "light (µE/m2/s)": 50})


def test_times_that_were_read_in_another_unit_are_refused(npzd):
    table = {"day": [0, 2], "P": 1}
    with pytest.raises(pt.InputError, match="time_unit='day'"):
        pt.Problem(npzd, pt.read_observations(table, time_unit="hour"))
    with pytest.raises(pt.InputError, match="time_unit='day'"):
        npzd.simulate([1], pt.read_forcing(table, time_unit="hour"))


@pytest.mark.parametrize(("unit", "days"), [("dd", 2), ("DD", 2), ("hh", 2 / 24), ("ss", 2 / 86400), ("ka", 730500)])
def test_a_doubled_letter_is_no_prefix(unit, days):
    assert pt.read_observations({f"time ({unit})": [2], "N": 1})["time"].tolist() == pytest.approx([days])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((unit, "day") for unit in ("da", "das", "ds", "hs", "pd", "ad", "md", "ph")),
        *((unit, "m") for unit in ("fm", "am", "pm")),
        *((unit, "mg m-3") for unit in ("Mg/L", "Mg/m3", "ug/Ml")),
        ("PM", "mmol m-3"),
    ],
)
def test_an_abbreviation_is_not_taken_for_a_prefix(old, new):
    with pytest.raises(pt.InputError, match="not a known unit"):
        conversion(old, new)


@pytest.mark.parametrize(
    ("old", "new", "scale"), [("Mg C/ha", "g C m-2", 100), ("hPa", "kPa", 0.1), ("Pg", "kg", 1e12)]
)
def test_usual_prefixes(old, new, scale):
    assert conversion(old, new).scale == pytest.approx(scale)


@pytest.mark.parametrize(
    ("name", "hours"),
    [
        *((name, 1 / 3600) for name in ("time_sec", "t_s", "elapsed.secs")),
        *((name, 24) for name in ("t_d", "dpi", "sampling day")),
        *((name, 8766) for name in ("age_yr", "years")),
        *((name, 1) for name in ("hpi", "year", "s", "day of year (h)")),
        ("time_ms", 1 / 3.6e6),
        ("t_wk", 168),
    ],
)
def test_the_name_of_a_mapped_time_gives_its_unit(name, hours):
    times = pt.read_observations({name: [1], "N": 1}, {"time": name}, time_unit="hour")["time"]
    assert times.tolist() == pytest.approx([hours])


def test_a_scale_in_a_name_is_not_lost(npzd):
    with pytest.raises(pt.InputError, match="x1000"):
        pt.read_observations({"time": [1], "N_x1000": 2}, {"N": "N_x1000"}, model=npzd)
    unit = pt.read_observations({"time": [1], "TempF": 50}, {"T": "TempF"})["unit"][0]
    scale, offset, _ = conversion(unit, "degC")
    assert 50 * scale + offset == pytest.approx(10)


@pytest.mark.parametrize("label", ["≤0.2", "≥5", "Δ1", "µ", "10‰", "Ø", "é", "→"])
def test_utf_8_is_never_read_as_another_encoding(table, label):
    assert pt.read_observations(table(f"time,tank,N / 1,< 0.1,1 / 2,{label},2"))["experiment"][1] == label
