"""Tables that could be misread without a sign: each is read rightly, or refused with a remedy that works."""

import pytest
from numpy.testing import assert_allclose

import planktune as pt


@pytest.mark.parametrize(
    "header", ["no3.nmol.L", "no3..nmol.L.1.", "no3-nmol/L", "no3 nmol.L-1", "no3..µmol.N.m.3.", "no3.nM"]
)
def test_units_in_headers_as_r_writes_them(table, mesocosm, header):
    found = pt.read_observations(table(f"day,{header} / 1,3000"), {"DIN": header}, model=mesocosm)
    assert_allclose(found["value"], 3)


def test_units_within_longer_names(table):
    path = table("Hours after start,water temp K / 48,283")
    found = pt.read_observations(path, {"time": "Hours after start"})
    assert found[["time", "variable", "unit"]].values.tolist() == [[2, "water temp", "K"]]


def test_a_mean_takes_its_error_along(table):
    assert pt.read_observations(table("day,N_mean,N_sd / 1,3,0.1"), {"N": "N_mean"})["sigma"].tolist() == [0.1]


@pytest.mark.parametrize(
    ("text", "columns", "message", "remedy", "column", "expected"),
    [
        (
            "year,month,day,N / 2021,6,2,3 / 2021,7,2,3",
            {"N": "N"},
            "day of the month",
            {"time": ["year", "month", "day"]},
            "time",
            [1, 31],
        ),
        (
            "day,treatment,tank,N / 1,warm,1,3 / 1,cold,1,4",
            {"N": "N"},
            "line 3: treatment tells",
            {"experiment": ["treatment", "tank"]},
            "experiment",
            ["warm_1", "cold_1"],
        ),
        (
            "day,bag,variable,value / 1,a,NO3,3 / 1,b,NO3,4",
            {"N": "NO3"},
            "line 3: bag tells",
            {"experiment": "bag"},
            "experiment",
            ["a", "b"],
        ),
        (
            "day,experiment,tank,N / 1,E1,1,3 / 1,E1,2,4",
            {},
            "line 3: tank tells",
            {"experiment": "tank"},
            "experiment",
            ["1", "2"],
        ),
        ("day,N,sd,P / 1,3,0.1,2", {}, "between variables", {"sigma": "sd"}, "sigma", [0.1, 0.1]),
        ("day,a,sd,b / 1,3,0.1,2", {"N": "a", "P": "b"}, "between variables", {"sigma": "sd"}, "sigma", [0.1, 0.1]),
    ],
)
def test_doubtful_columns(table, text, columns, message, remedy, column, expected):
    with pytest.raises(pt.InputError, match=f"tanks.csv.*{message}"):
        pt.read_observations(table(text), columns, origin="2021-06-01")
    assert pt.read_observations(table(text), columns | remedy, origin="2021-06-01")[column].tolist() == expected


def test_minus_99_is_a_code_only_where_it_stands_alone(table):
    with pytest.raises(pt.InputError, match=r"line 3.*missing=\[-99\]"):
        pt.read_observations(table("day,T / 1,-1.5 / 2,-99"))
    assert len(pt.read_observations(table("day,T / 1,-1.5 / 2,-99"), missing=[-99])) == 1
    assert len(pt.read_observations(table("day,flux / 1,-70 / 2,-99"))) == 2


def test_a_tank_has_one_number(table):
    with pytest.raises(pt.InputError, match="spell each one way"):
        pt.read_observations([table("tank,day,N / 01,1,3"), {"tank": 1, "day": [2], "P": 1}])


def test_forcing_over_intervals_keeps_its_means(table):
    path = table("start,end,light / 2,6,12 / 0,2,10")
    held, linear = (pt.read_forcing(path, interpolation=kind).experiments[""] for kind in (None, "linear"))
    assert list(held) == ["light"]
    assert held["light"].interpolation == "step"
    assert_allclose([held["light"].times, held["light"].values], [[0, 2, 6], [10, 12, 12]])
    assert_allclose([linear["light"].times, linear["light"].values], [[1, 4], [10, 12]])


def test_a_last_row_of_totals_is_no_experiment():
    table = {"tank": ["A", "B", "Total"], "day": [1, 1, 2], "N": [1.5, 2, 3.5]}
    with pytest.raises(pt.InputError, match="row 2: 'Total' seems to sum up"):
        pt.read_observations(table)
    assert len(pt.read_observations(table | {"tank": ["A", "Total", "Total"]})) == 3
