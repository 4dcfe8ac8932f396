"""Public data sets, read as they were published, against other readers."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import planktune as pt
from cases import example, public_data

MONTHLY = "step - 0.5", "M{step}"

OF_A_CAST = ["ID", "Chief scientist", "Name", "Project", "Sample ID", "Latitude", "Longitude", "alpha", "PBmax", "Ek"]


def values(table, variable):
    return table.loc[table["variable"] == variable, "value"]


def test_the_mesocosm_workbooks_give_the_tidy_tables():
    folder = public_data("mesocosm_toptrons2022")
    found = pd.DataFrame(example("planktotrons", "run").build_problem(folder).data.columns())
    found["experiment"] = "T" + found["experiment"].str.zfill(4)
    tidy = pd.read_csv(folder / "tidy" / "observations.csv", index_col=["experiment", "time"])
    wide = found.pivot(index=["experiment", "time"], columns="variable", values="value")
    assert_allclose(wide.loc[tidy.index, tidy.columns], tidy, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "column", "roles"),
    [
        ("CarbonateChemistry", "pH_NBS", {}),
        ("DissolvedSilicate", "si_µM", {}),
        ("GOP", "o2_poc", {}),
        ("GrazingRates", "m_d", {"experiment": "Temperature"}),
        ("MesoZoo", "Amount", {"experiment": "Planktotron", "time": 27}),
        ("TPC_points", "r", {"experiment": "Temp", "time": 0, "until": None}),
    ],
)
def test_the_other_mesocosm_workbooks(name, column, roles):
    path = public_data("mesocosm_toptrons2022", "raw", f"{name}.xlsx")
    pooled = {"MesoZoo": ["Species", "Percent", "Food"], "TPC_points": ["ID_Unique"]}.get(name, [])
    found = pt.read_observations(path, {"experiment": "plankto_ID", "y": column} | roles, ignore=pooled)
    assert_array_equal(found["value"], pd.read_excel(path, engine="openpyxl")[column].dropna())


def test_the_chemostat():
    path = public_data("chemostat_blasius2020", "C1.csv")
    model = pt.FunctionModel(lambda times: {"algae": 0}, {})
    plain, found = pd.read_csv(path).iloc[:, :2].dropna(), pt.read_observations(path)
    assert_array_equal(found.loc[found["variable"] == "algae", ["time", "value"]], plain)
    assert found["unit"][0] == "10^6 cells/ml"
    problem = pt.Problem(model, pt.read_observations(path, {"algae": "algae"}), errors=pt.errors.Normal(1))
    assert problem.cost() == pytest.approx(np.sum(plain.iloc[:, 1] ** 2))


def test_pangaea(mesocosm):
    path = public_data("pangaea", "Bouman_2017.tab")
    columns = {"experiment": "BG province", "Chl": "Chl a"}
    with pytest.raises(pt.InputError, match="Station tells this row"):
        pt.read_observations(path, columns, origin="1977-01-01")
    found = pt.read_observations(
        path, columns, ignore=["Station", "Comment", *OF_A_CAST], origin="1977-01-01", model=mesocosm
    )
    plain = pd.read_csv(path, sep="\t", skiprows=57, parse_dates=["Date/Time"]).dropna(subset="Chl a [µg/l]")
    assert len(found) == 5710 - 605
    assert_array_equal(found[["value", "depth"]], plain[["Chl a [µg/l]", "Depth water [m]"]])
    assert_array_equal(found["time"], (plain["Date/Time"] - pd.Timestamp("1977-01-01")).dt.days)


def test_pangaea_at_the_surface_suits_a_box(mesocosm):
    path = public_data("pangaea", "Bouman_2017.tab")
    columns = {"experiment": None, "depth": None, "Chl": "Chl a"}
    pooled = ["BG province", *OF_A_CAST]
    found = pt.read_observations(
        path, columns, ignore=pooled, keep={"depth": (0, 5)}, origin="1977-01-01", model=mesocosm
    )
    plain = pd.read_csv(path, sep="\t", skiprows=57).query("`Depth water [m]` <= 5")["Chl a [µg/l]"].dropna()
    assert_array_equal(found["value"], plain)
    assert "depth" not in found


def test_the_empower_stations():
    folder, months = public_data("stations_empower"), (np.arange(13) + 0.5) * 365 / 12
    columns = {"time": "(column 1 + 0.5) * 365 / 12", "N": "{site} N", "Chl": "{site} Chla"}
    found = pt.read_observations(folder / "stations_verification.csv", columns)
    plain = pd.read_csv(folder / "stations_verification.csv", header=[0, 1], index_col=0)
    for site in "biotrans", "india", "papa", "kerfix":
        assert_allclose(values(found[found["experiment"] == site], "Chl"), plain[site, "Chla"].dropna())
    assert_allclose(found["time"].unique(), months[:12])
    forcing = pt.read_forcing(folder / "stations_forcing.csv", {"time": months, "H": "MLD_{site}"}, period=365)
    assert_array_equal(
        forcing.experiments["Papa"]["H"].values, pd.read_csv(folder / "stations_forcing.csv")[" MLD_Papa"][:12]
    )


def test_the_bottles_of_bats_and_hot():
    folder, names = public_data("stations_bats_hot"), ("TIN", "CHL", "NPP", "PON", "DIP", "POP")
    files = {site: [folder / site / f"{site}_{name}.dat" for name in names] for site in ("BATS", "HOT")}
    found = pt.read_observations(files, {"time": "DOY"})
    for site, paths in files.items():
        plain = np.concatenate([np.loadtxt(path, skiprows=1) for path in paths])
        assert_array_equal(found.loc[found["experiment"] == site, ["time", "depth", "value"]], plain)


@pytest.mark.parametrize("name", ["BATS_temp", "BATS_Kv", "HOT_temp", "HOT_Aks", "HOT_NO3", "HOT_par"])
def test_the_forcing_of_bats_and_hot(name):
    path = public_data("stations_bats_hot", name.partition("_")[0], f"{name}.dat")
    plain = np.loadtxt(path, skiprows=1, ndmin=2)[::-1]
    time, pattern = {"BATS_Kv": ("step", "D{step}"), "HOT_Aks": ("step / 30", "M{step}")}.get(name, MONTHLY)
    depth = 30 * (len(plain) > 1)
    series = pt.read_forcing(path, {"time": time, "depth": "-Depth", "y": pattern}, depth=depth).experiments[""]["y"]
    times = pt.read_observations(path.with_stem(f"{name}_time"), {"time": "step", "y": pattern})["value"]
    assert_allclose(series.times, times)
    assert_allclose(series.values, [np.interp(depth, -plain[:, 0], profile) for profile in plain[:, 1:].T])


def test_the_tables_of_bats_without_depths_or_times():
    path = public_data("stations_bats_hot", "BATS", "BATS_MLD.dat")
    forcing = pt.read_forcing(path, {"time": "(month - 0.5) * 365 / 12", "H": "M{month}"}, period=365)
    assert_array_equal(forcing.experiments[""]["H"].values, np.loadtxt(path, skiprows=1))
    path = path.with_stem("BATS_NO3_Jan")
    found = pt.read_observations(path, {"time": 15, "N": "NO3_WOA"})
    assert_array_equal(found[["depth", "value"]], np.loadtxt(path, skiprows=1))


def test_fluxes_in_netcdf():
    path = public_data("fluxnet", "DK-Sor_daily_aggregated_1997-2013_FLUXNET2015_Flux.nc")
    found = pt.read_observations(path, {"NEE": "NEE_daily", "NEE_sigma": "NEE_uc_daily"}, origin="1997-01-01")
    assert_array_equal(
        found[["value", "sigma"]], xr.load_dataset(path)[["NEE_daily", "NEE_uc_daily"]].to_dataframe().dropna()
    )
