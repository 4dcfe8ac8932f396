"""Synthetic files in the formats that declare themselves."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import planktune as pt
from planktune.data.depths import depth_at

ORIGIN = "2020-05-01"
PANGAEA = """\
/* DATA DESCRIPTION:
Comment:\t"synthetic
*/
Event\tDate/Time\tDepth water [m]\tN [µmol/l]\tP [µmol/l]
A\t2020-05-02T12:00\t5\t*1.5\t?0.1
A\t2020-05-02T12:00\t20\t/9.9\t<0.05
A\t2020-05-02T12:00\t?40\t7.0\t0.3
A\t2020-05-02T12:00\t60\tø3.5\t#1
"""
SEABASS = """\
/begin_header
/missing=-9999
/below_detection_limit=-8888
! a comment
/delimiter=comma
/measurement_depth=3
/fields=year,month,day,sdy,time,water_depth,N,N_sd
/units=yyyy,mo,dd,ddd,hh:mm:ss,m,uM,uM
/end_header
2020,5,2,123,06:00:00,900,1.5,0.1
2020,5,3,124,12:00:00,900,-9999.0,-9999
2020,5,4,125,18:00:00,900,-8888,0.2
"""
ODV = """\
//<Version>ODV Spreadsheet V4.0</Version>
Cruise\tStation\tType\tyyyy-mm-ddThh:mm:ss.sss\tBot. Depth [m]:METAVAR:FLOAT:4\tSampling depth [m]\tQV:SEADATANET\t\
N [umol/l]\tSTANDARD_DEV\tQV:SEADATANET\tQV:ODV:SAMPLE
A\t1\tB\t2020-05-02T06:00\t900\t5\t1\t0.1\t0.01\t6\t0
//<History>edited</History>
\t\t\t\t\t25\t1\t4.5\t0.2\t1\t1
\t\t\t\t\t50\t1\t99\t0.2\t4\t1
B\t1\tB\t2020-05-03T12:00\t\t5\t1\t1.1\t0.3\t2\t0
\t\t\t\t\t25\t4\t4.9\t0.3\t1\t0
\t\t\t\t\t50\t1\t5.9\t0.3\t1\t8
"""
BOTTLE = """\
BOTTLE,20200601SYNTHETIC
# DEPTH, DATE, and a comment
STNNBR,BTLNBR,BTLNBR_FLAG_W,DATE,TIME,LATITUDE,DEPTH,CTDPRS,CTDTMP,N,N_FLAG_W
,,,,,,METERS,DBAR,ITS-90,UMOL/KG,
  4,1,2,20200502,0600,30,4100, 500.0,12.5,  20.5,2
  4,2,2,20200502,0600,30,4100,1000.0, 6.5,  30.5,4
  4,3,3,20200502,0600,30,4100,2000.0, 4.0,  31.5,2
  5,1,2,20200503,0000,30,4200,1000.0,-999.0000,29.5,6
END_DATA
Anything may follow.
"""
CTD = """\
CTD,20200601SYNTHETIC
NUMBER_HEADERS = 6
STNNBR = 4
DATE = 20200502
TIME = 1800
LATITUDE = 30
DEPTH = 4100
CTDPRS,N,N_FLAG_W
DBAR,UMOL/KG,
500.0,20.5,2
1000.0,30.5,3
END_DATA
"""
BATS = """\
/Variable list
N = N (Nitrate umol/kg)
/Variables
  Id ,\t yyyymmdd,\t time,\t QF,\t Depth,\t N
101\t 20200502\t 130\t 2\t 5.0\t 0.5
102\t 20200502\t 130\t -3\t 80.0\t 9.5
103\t 20200503\t -999\t 1\t 80.0\t 2.5
104\t 20200503\t -999\t 1\t 90.0\t -999.000
"""
SERIES = "! wind and light\n2020/05/02 00:00:00  1.5 0\n2020/05/02 12:00:00\t2.5 2.4e+02\n"
PROFILES = "2020-05-02 00:00:00 2 1\n-20 4\n0 8\n\n2020-05-03 12:00:00 3 2\n0 9\n-10 7\n-30 3\n"
GEN5 = """\
Software Version,3.11,,,
Date,5/1/2020,,,
Time,1:05:58 PM,,,
Reader Type:,Synthetic,,,
,,,,
,Time,T° 600,A1,A2
,0:15:00,28,0.09,0.08
,25:30:00,28,0.52,0.11
,0:00:00,,,
,,,,
Results,,,,
,A,0.1,0.2,Max V
"""


def read(path, columns=None, **options):
    return pt.read_observations(path, columns, origin=ORIGIN, **options)


def test_pangaeas_marks(table):
    found = read(table(PANGAEA))
    assert found[["variable", "depth", "value"]].values.tolist() == [["N", 5, 1.5], ["P", 20, 0.05], ["N", 60, 3.5]]
    assert found["limit"][1] == 0.05
    assert "N mark is /" in " ".join(found.attrs["notes"])
    assert read(table(PANGAEA), {"P": "P"}, good_flags=["?"])["value"].tolist() == [0.1, 0.05, 0.3]


def test_seabass(table):
    found = read(table(SEABASS), {"N_limit": 0.2})
    expected = [[1.25, 3, 1.5, 0.1, np.nan], [3.75, 3, 0.2, 0.2, 0.2]]
    assert_allclose(found[["time", "depth", "value", "sigma", "limit"]], expected)
    assert found["unit"].tolist() == ["uM", "uM"]


@pytest.mark.parametrize(
    ("fields", "row"),
    [
        ("date,time", "20200502 06:30:00"),
        ("date,hour,minute,second", "20200502 6 30 0"),
        ("year,sdy,time", "2020 123 06:30:00"),
        ("lat", "54"),
    ],
)
def test_seabass_has_several_ways_to_give_the_time(table, fields, row):
    header = f"/begin_header\n/start_date=20200502\n/start_time=06:30:00[GMT]\n/fields={fields},N\n/end_header\n"
    assert_allclose(read(table(f"{header}{row} 2\n"), {"N": "N"})["time"], 1 + 6.5 / 24)


@pytest.mark.parametrize("separator", "\t;")
def test_odv(table, separator):
    found = read(table(ODV.replace("\t", separator)))
    assert found["experiment"].tolist() == ["A_1", "A_1", "B_1"]
    expected = [[1.25, 5, 0.1, 0.01, 0.1], [1.25, 25, 4.5, 0.2, np.nan], [2.5, 5, 1.1, 0.3, np.nan]]
    assert_allclose(found[["time", "depth", "value", "sigma", "limit"]], expected)


def test_an_odv_time_series(table):
    header = "Cruise\tStation\tType\tyyyy-mm-ddThh:mm:ss.sss\ttime_ISO8601\tQV:ODV\tN\tQV:ODV\n"
    rows = "A\t1\tC\t2020-05-01\t2020-05-02T06:00\t0\t3\t0\n\t\t\t\t2020-05-03T12:00\t0\t4\t0\n"
    assert_allclose(read(table(header + rows))[["time", "value"]], [[1.25, 3], [2.5, 4]])


def test_depths_from_pressures_are_unescos():
    """The check value and the table of Fofonoff and Millard (1983)."""
    assert_allclose(depth_at(np.array([500.0, 1000, 10000]), 30), [496.00, 990.81, 9712.653], atol=0.005)


def test_whp_bottles(table):
    found = read(table(BOTTLE), {"N": "N"})
    assert found["experiment"].tolist() == ["4", "5"]
    assert_allclose(found[["time", "depth", "value"]], [[1.25, 496.00, 20.5], [2, 990.81, 29.5]], atol=0.005)
    sensor = read(table(BOTTLE), {"T": "CTDTMP"})
    assert sensor[["value", "unit"]].values.tolist() == [[12.5, "°C"], [6.5, "°C"], [4, "°C"]]
    assert read(table(BOTTLE), {"floor": "DEPTH"})["value"].tolist() == [4100, 4100, 4100, 4200]
    assert read(table(BOTTLE), {"N": "N"}, keep={"N_FLAG_W": 4})["value"].tolist() == [30.5]


def test_whp_profiles(table):
    assert_allclose(read(table(CTD), {"N": "N"})[["time", "depth", "value"]], [[1.75, 496.00, 20.5]], atol=0.005)


def test_bats(table):
    found = read(table(BATS))
    assert_allclose(found[["time", "depth", "value"]], [[1 + 1.5 / 24, 5, 0.5], [2, 80, 2.5]])
    assert found["unit"][0] == "umol/kg"


@pytest.mark.parametrize(
    "options",
    [
        {"names": ["wind", "light"]},
        {"names": ["date", "time", "wind", "light"]},
        {"columns": {"light": "column 4"}},
        {"columns": {"time": ["column 1", "column 2"], "light": "column 4"}},
    ],
)
def test_gotms_series(table, options):
    light = pt.read_forcing(table(SERIES), origin=ORIGIN, **options).experiments[""]["light"]
    assert_allclose([light.times, light.values], [[1, 1.5], [0, 240]])


def test_gotms_profiles(table):
    found = read(table(PROFILES), names=["T"])
    assert_allclose(found[["time", "depth", "value"]], [[1, 20, 4], [1, 0, 8], [2.5, 0, 9], [2.5, 10, 7], [2.5, 30, 3]])
    series = pt.read_forcing(table(PROFILES), names=["T"], depth=15, origin=ORIGIN).experiments[""]["T"]
    assert_allclose(series.values, [5, 6])
    with pytest.raises(pt.InputError, match="line 1: this profile has fewer than the 3 levels"):
        read(table(PROFILES.replace("2 1", "3 1")))


def test_gen5_as_text_and_as_a_workbook(table, tmp_path):
    rows = [line.split(",") for line in GEN5.splitlines()]
    rows[6][1:] = [datetime.time(0, 15), 28, 0.09, 0.08]
    pd.DataFrame(rows).to_excel(tmp_path / "plate.xlsx", header=False, index=False)
    for path in table(GEN5), tmp_path / "plate.xlsx":
        found = pt.read_observations(path, {"OD": "{experiment}"}, time_unit="hour")
        expected = [["A1", 0.25, 0.09], ["A1", 25.5, 0.52], ["A2", 0.25, 0.08], ["A2", 25.5, 0.11]]
        assert found[["experiment", "time", "value"]].values.tolist() == expected


def test_ameriflux_suffixes(table):
    path = table(
        "# Site: synthetic / TIMESTAMP_START,TIMESTAMP_END,FC_1_1_1,FC_SSITC_TEST_1_1_1,TA_PI_F_1_2_1,SW_IU"
        " / 202005020000,202005020030,-2.5,0,12,1 / 202005020030,202005020100,80,2,-9999,1"
    )
    found = read(path, {"NEE": "FC_1_1_1", "T": "TA_PI_F_1_2_1", "raw": "SW_IU"})
    expected = [[-2.5, "µmol CO2 m-2 s-1"], [12, "°C"], [1, ""], [1, ""]]
    assert found[["value", "unit"]].values.tolist() == expected
    assert_allclose(found["until"][0], 1 + 1 / 48)


@pytest.mark.parametrize(
    "text",
    [
        "CTD\ndate,N\n2020-05-02,3\n",
        "# date time N\n2020-05-02 00:00:00 3\n",
        "# time\tN\n2020-05-02 00:00:00\t3\n",
        "Cruise,Station,date,N\nA,1,2020-05-02,3\n",
    ],
)
def test_an_ordinary_table_is_not_taken_for_a_format(table, text):
    assert read(table(text))[["time", "variable", "value"]].values.tolist() == [[1, "N", 3]]


def test_a_range_of_dates_in_a_format(table):
    for name in "time", "date":
        assert read(table(BOTTLE), {"N": "N"}, keep={name: ("2020-05-03", None)})["value"].tolist() == [29.5]


@settings(max_examples=150)
@given(st.sampled_from([PANGAEA, SEABASS, ODV, BOTTLE, CTD, BATS, SERIES, PROFILES, GEN5]), st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, text, data):
    first = data.draw(st.integers(0, len(text)))
    last = data.draw(st.integers(first, len(text)))
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_text(text[:first] + data.draw(st.sampled_from(["", "\n", "x", "\t", ","])) + text[last:], "utf-8")
    try:
        assert np.isfinite(read(path)[["time", "value"]]).all(axis=None)
    except pt.InputError as error:
        refusal = str(error)
    else:
        return
    assert "damaged.txt" in refusal


@pytest.mark.parametrize("stamp", ["BOTTLE", "BOTTLE,SYNTHETIC", "BOTTLE,20200601SYNTHETIC,,"])
def test_two_bottles_at_one_depth_are_replicates(tmp_path, stamp):
    text = BOTTLE.replace("BOTTLE,20200601SYNTHETIC", stamp).replace("1000.0, 6.5,  30.5,4", " 500.0,12.4,  21.5,2")
    (tmp_path / "bottles.csv").write_text(text)
    bottles = pt.read_observations(tmp_path / "bottles.csv", {"N": "N"}, origin=ORIGIN)
    assert bottles["value"].tolist() == [20.5, 21.5, 29.5]
