"""FLUXNET's layout, and the towers that are prepared from it. All data here are synthetic."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import planktune as pt

DAILY = """TIMESTAMP,TA_F,TA_F_QC,VPD_F,P_F,LE_F_MDS,LE_F_MDS_QC,LE_CORR,NEE_VUT_REF_QC,GPP_NT_VUT_REF
20040228,1.5,0,2.512,4,10,1,11,0.5,1.25
20040229,2.5,1,3.512,0,-9999,-9999,-9999,0.8,2.25
20040301,3.5,1,4.512,1,30,0.79,33,1,3.25
"""
HALF_HOURLY = """TIMESTAMP_START,TIMESTAMP_END,P_F,NEE_VUT_REF_QC,GPP_DT_VUT_REF
200401012300,200401012330,0.5,0,1
200401012330,200401020000,0,1,2
200401020000,200401020030,0,2,3
200401020030,200401020100,0,3,4
"""
ORIGIN = "2004-01-01"


@pytest.fixture
def file(tmp_path):
    def written(text):
        (tmp_path / "tower.csv").write_text(text)
        return tmp_path / "tower.csv"

    return written


def test_a_daily_file(file):
    columns = {"GPP": "GPP_NT_VUT_REF", "LE": "LE_CORR"}
    table = pt.read_observations(file(DAILY), columns, origin=ORIGIN)
    assert table[["time", "until", "variable", "value", "unit"]].values.tolist() == [
        [58, 59, "LE", 11, "W m-2"],
        [59, 60, "GPP", 2.25, "g C m-2 d-1"],
        [60, 61, "GPP", 3.25, "g C m-2 d-1"],
    ]
    assert "as NEE_VUT_REF_QC marks them as poor" in " ".join(table.attrs["notes"])
    assert len(pt.read_observations(file(DAILY), columns, origin=ORIGIN, quality=0)) == 5
    assert len(pt.read_observations(pd.read_csv(file(DAILY)), columns, origin=ORIGIN)) == 3
    kept = pt.read_observations(file(DAILY), origin=ORIGIN, keep={"TIMESTAMP": (20040301, None)})
    assert kept["variable"].tolist() == ["TA_F", "VPD_F", "P_F", "GPP_NT_VUT_REF"]


def test_a_range_of_dates(file):
    kept = pt.read_observations(file(DAILY), {"T": "VPD_F"}, origin=ORIGIN, keep={"time": (None, "2004-02-29")})
    assert kept["value"].tolist() == [2.512, 3.512]


def test_forcing_keeps_filled_values(file):
    series = pt.read_forcing(file(DAILY), {"Tair": "TA_F"}, origin=ORIGIN).experiments[""]["Tair"]
    assert (series.times.tolist(), series.values.tolist()) == ([58, 59, 60, 61], [1.5, 2.5, 3.5, 3.5])


def test_a_half_hourly_file_in_the_models_units(file):
    columns = {"GPP": "GPP_DT_VUT_REF", "ET": "P_F"}
    table = pt.read_observations(file(HALF_HOURLY), columns, origin=ORIGIN, model=pt.load_model("land"))
    gpp, water = (table[table["variable"] == name] for name in columns)
    assert_allclose(gpp[["time", "until"]] * 48, [[46, 47], [47, 48]])
    assert_allclose(gpp["value"], np.array([1, 2]) * 12.011e-6 * 86400)
    assert_allclose(water["value"], [24, 0, 0, 0])


@pytest.mark.parametrize(
    ("text", "span", "unit"),
    [
        ("TIMESTAMP_START,TIMESTAMP_END,NEE\n20040108,20040114,1\n", [7, 14], "g C m-2 d-1"),
        ("TIMESTAMP,NEE\n200402,1\n", [31, 60], "g C m-2 d-1"),
        ("TIMESTAMP,NEE\n2004,1\n", [0, 366], "g C m-2 year-1"),
    ],
)
def test_longer_records(file, text, span, unit):
    table = pt.read_observations(file(text), origin=ORIGIN)
    assert table[["time", "until", "unit"]].values.tolist() == [[*span, unit]]


@pytest.mark.parametrize("stamp", ["20040230", "2004031", "-9999"])
def test_a_bad_timestamp_is_refused(file, stamp):
    with pytest.raises(pt.InputError, match=f"line 4: TIMESTAMP is '{stamp}'"):
        pt.read_observations(file(DAILY.replace("20040301", stamp)), origin=ORIGIN)


def test_another_loggers_missing_code_is_not_guessed(file):
    with pytest.raises(pt.InputError, match="missing="):
        pt.read_observations(file("TIMESTAMP,P\n2004-01-01,-9999\n"), origin=ORIGIN)


def test_plankton_with_bare_timestamps_is_not_a_tower(file):
    table = pt.read_observations(file("TIMESTAMP,P,TA\n20040102,1,2\n"), origin=ORIGIN, date_format="%Y%m%d")
    assert table.values.tolist() == [["", 1, "P", 1], ["", 1, "TA", 2]]


def hours(days=4):
    start = pd.date_range("2004-06-29", periods=24 * days, freq="h")
    stamps = {"TIMESTAMP_START": start, "TIMESTAMP_END": start + pd.Timedelta(hours=1)}
    table = pd.DataFrame({name: dates.strftime("%Y%m%d%H%M").astype(int) for name, dates in stamps.items()})
    noon = 2.0 * (np.abs(start.hour - 11.5) < 6)
    weather = {"TA_F": 19 + noon, "SW_IN_F": 200 * noon, "VPD_F": 6 * noon, "P_F": 0.125, "CO2_F_MDS": 380.0}
    return table.assign(**weather, GPP_NT_VUT_REF=10 * noon, NEE_VUT_REF_QC=0, LE_F_MDS=90 * noon, LE_F_MDS_QC=1)


def drivers(problem, site=""):
    return pd.DataFrame({name: each.values for name, each in problem.conditions.forcing.experiments[site].items()})


def test_a_tower_is_averaged_to_days():
    table = hours()
    table.loc[:4, "NEE_VUT_REF_QC"] = 2  # 19 of 24 hours are good
    table.loc[24:27, "NEE_VUT_REF_QC"] = 3  # 20 are
    table.loc[30, ["LE_F_MDS", "CO2_F_MDS"]] = -9999
    table.loc[50, "TA_F"] = -9999
    problem = pt.tower_problem(table, -35.0, fapar=0.8, errors=pt.errors.Normal(1))
    seen = problem.residuals(problem.free.start).pivot(index="time", columns="variable", values="value")
    assert seen.index.tolist() == [180, 181, 183]
    gpp = 10 * 12.011e-6 * 86400
    assert_allclose(seen[["GPP", "LE"]], [[np.nan, 90], [gpp, np.nan], [gpp, 90]])
    expected = {"Tair": 20, "PAR": 200 * 2.04 * 0.0864, "VPD": 0.6, "Precip": 3, "CO2": 380, "fapar": 0.8}
    assert_allclose(drivers(problem)[list(expected)], [list(expected.values())] * 4)
    assert drivers(problem)["refill"].tolist() == [0, 0, 1, 0]
    assert (drivers(problem)["day_length"] < 0.42).all()
    assert "missing on 1 days" in repr(problem)


def test_a_tower_with_ameriflux_names():
    names = {"TA_F": "TA_PI_F_1_1_1", "SW_IN_F": "SW_IN_1_1_1", "VPD_F": "VPD_PI", "P_F": "P", "CO2_F_MDS": "CO2_1"}
    names |= {"GPP_NT_VUT_REF": "GPP_PI_F", "LE_F_MDS": "LE_PI_F"}
    renamed = hours().rename(columns=names).assign(TA_1_1_1=-9999, LE=-9999)
    ours, usual = (pt.tower_problem(table, 50.0, fapar=0.8, errors=pt.errors.Normal(1)) for table in (renamed, hours()))
    assert drivers(ours).equals(drivers(usual))
    assert_allclose(np.sort(ours.data.value), np.sort(usual.data.value))


def test_sites_with_their_own_fapar():
    sparse = pd.DataFrame({"date": pd.date_range("2001-01-01", "2002-12-31", freq="16D")})
    sparse["fapar"] = 0.5 + sparse["date"].dt.day_of_year / 1000
    towers, free = {"A": hours(), "B": hours()[24:], "C": hours()}, {"n0": pt.Parameter(0.1), "T_upp": None}
    fapar = {"A": sparse, "B": 0.3}
    problem = pt.tower_problem(towers, {"a": 50, "B": 89}, fapar=fapar, vegetation="needleleaf", free=free)
    assert problem.data.experiments == ["A", "B"]
    assert problem.free.start.tolist() == [0.1, 26]
    assert_allclose(drivers(problem, "A")["fapar"], [0.681, 0.682, 0.683, 0.684])
    assert_allclose(drivers(problem, "B")[["fapar", "day_length"]], [[0.3, 1]] * 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fapar": None}, "has no fapar"),
        ({"fapar": 80}, "share below 1"),
        ({"fapar": 1}, "share below 1"),
        ({"fapar": {"date": ["2004-06-01"], "fapar": [0.5]}}, "over half of the year"),
        ({"latitude": 155}, "-90 to 90"),
        ({"years": 2005}, "its years are 2004"),
        ({"quality": 80}, "from 0 to 1"),
        ({"vegetation": "needle"}, "did you mean 'needleleaf'"),
        ({"columns": {"Temp": "TA_F"}}, "no variable 'Temp'"),
        ({"columns": {"ET": "P_F", "LE": "LE_F_MDS"}}, "same flux"),
        ({"source": hours().drop(columns="CO2_F_MDS")}, "no column for CO2"),
        ({"source": hours().assign(CO2_F_MDS=-9999)}, "CO2 has no value"),
        ({"source": hours().assign(TA_F=290)}, "Tair is 290 °C on 2004-06-29"),
        ({"source": pd.concat([hours(), hours()[:1]])}, "comes twice"),
        ({"source": hours(6)[::48]}, "2 days apart"),
        ({"source": {"A": hours(), "B": hours()}}, "`latitude` as a dict"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(pt.InputError, match=message):
        pt.tower_problem(**{"source": hours(), "latitude": 50, "fapar": 0.8} | changes)
