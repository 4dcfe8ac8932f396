"""Targets: tables, with their mappings, formulas, units and dates."""

import functools
import io
import zipfile
from pathlib import Path

import numpy as np
import xarray as xr

import planktune as pt
from fuzz import mutations
from planktune.data.units import conversion

ORIGIN = {"origin": "2021-06-01"}
WIDE = "tank,day,rep,N [µmol/L],N_sd,P (mmol m-3)\nA,0,1,8.0,0.1,<0.05\nA,1,1,7.5,0.2,0.3\nB,1,2,NA,0.2,0.4\n"
# Each is read as it stands.
SAMPLES = [
    (WIDE, {}),
    (WIDE, {"columns": {"Z": "P * 2 + 1"}, "units": {"Z": "µM"}, "keep": {"tank": ["A"]}, "ignore": ["N_sd"]}),
    ("time,variable,value,unit,sigma,n\n0,N,8,µM,0.1,3\n1,P,0.2,mmol m-3,0.1,3\n1,N,7,µM,0.2,2\n", {}),
    ("time,variable,value,depth\n0,a,8,5\n0,b,0.2,5\n1,a,7,5\n1,b,1,5\n", {"columns": {"N": "a + b"}}),
    ("Cruise 7\n\nDate;Time;N;P\n;;µM;µM\n13.06.2021;12:30;1,5;0,25\n14.06.2021;08:00;-999;0,5\n",
     {"missing": [-999], "decimal": ",", **ORIGIN}),
    ("/* DATA\n*/\nDate/Time\tDepth water [m]\tN [µmol/l]\n2021-06-02T10:00\t5\t1.5\n2021-06-03T10:00\t5\t2\n", ORIGIN),
    ("# run 3\n time  until  N_A  N_B\n 0  1  1.0  2.0\n 1  2  1.5  2.5\n", {"columns": {"N": "N_{experiment}"}}),
    ("year,month,day,N\n2021,6,2,1\n2021,6,3,2\n", {"columns": {"time": ["year", "month", "day"]}, **ORIGIN}),
    ("TIMESTAMP_START,TIMESTAMP_END,TA_F,TA_F_QC\n202106010000,202106010030,9.5,0\n202106010030,202106010100,-9999,2\n"
     "202106010100,202106010130,9,1\n", ORIGIN),
    ("time,N,N_flag,P\n0:15:00,1,<,2\n25:00:00,2,bad,3\n26:00:00,3,,4\n", {}),
    ("time,a,a,b\n,1,2,1\n0,1,2,3\n1,4,5,6\n", {"columns": {"N": "{experiment}"}}),
    ("title\nt,a,x\n1,2,3\n2,3,4\nend\n", {"header": 2, "last_row": 4, "names": ["time", "N", "P"]}),
    ("date,year,month,day,hour,N\n2021-06-02,2021,6,2,6,1\n", {"keep": {"date": ("2021-06-01", None)}, **ORIGIN}),
    ("/begin_header\n/fields=date,time,depth,N\n/missing=-99\n/end_header\n20210602 06:00:00 5 1.5\n", ORIGIN),
    ("BOTTLE,20210701X\nSTNNBR,DATE,CTDPRS,N,N_FLAG_W\n,,DBAR,UMOL/L,\n4,20210602,10,0.3,2\nEND_DATA\n", ORIGIN),
    ("Cruise\tStation\tyyyy-mm-dd\tDepth\tN\tQV:ODV\nA\t1\t2021-06-02\t5\t1\t0\n\t\t\t9\t2\t4\n", ORIGIN),
    ("2021-06-02 00:00:00 2 1\n-20 4\n0 8\n", {"names": ["N"], **ORIGIN}),
]  # fmt: skip
UNITS = ["µg C/L", "mmol N m-3", "10^6 cells/ml", "°C", "µmol photons m-2 s-1", "(g/m**2)**2 per day", "%", "K"]
DATES = [
    ("2021-06-02", "2021-06-13T12:00", None),
    ("13 June 2021 1:30 pm", "14 June 2021 2:30 am", None),
    ("13/06/2021", "14/06/2021", None),
    ("02/06/21", "03/06/21", "%d/%m/%y"),
]
npzd = functools.cache(lambda: pt.load_model("npzd"))


def _read_observations(source, **options):
    found = pt.read_observations(source, **options)
    assert len(found)
    assert np.isfinite(found[["time", "value"]]).all(axis=None)


def _damaged_sample(random, **more):
    content, options = random.choice(SAMPLES)
    options = options | more
    if options and random.random() < 0.3:
        changed = mutations.tree(random, options)
        options = {key: changed[key] for key in options if key in changed}
    else:
        content = mutations.text(random, content)
    encoded = content.encode(random.choice(["utf-8"] * 6 + ["utf-16", "cp1252"]), "replace")
    Path("table.csv").write_bytes(mutations.binary(random, encoded) if random.random() < 0.1 else encoded)
    return options


def observations(random):
    _read_observations("table.csv", **_damaged_sample(random), model=random.choice([None, npzd()]))


def forcing(random):
    more = random.choice([{}, {}, {"period": 365}, {"depth": 5}, {"interpolation": "linear"}])
    found = pt.read_forcing("table.csv", **_damaged_sample(random, **more))
    assert str(found)
    for own in found.experiments.values():
        for series in own.values():
            assert np.isfinite(series.covering(0, 400)).all()


def formula(random):
    table = {"time": [0, 1], "no3": [1.0, 0.0], "no2": ["<0.1", "2"], "POC [µg/L]": [3, 4], "c n": [5, None]}
    text = mutations.text(random, random.choice(["no3 + no2", "-( POC / c n ) ** 2", "2.5 * no3 - 1e-3"]))
    _read_observations(table, columns={"N": text}, units={"N": "µM"})


def unit(random):
    given = random.choice(UNITS)
    change = conversion(mutations.text(random, given), random.choice([given, given, *UNITS]))
    assert 0 < change.scale < np.inf
    assert np.isfinite(change.offset)


def date(random):
    parts = [*random.choice(DATES), ORIGIN["origin"]]
    at = random.randrange(4)
    parts[at] = mutations.text(random, parts[at] or "%Y-%m-%d")
    _read_observations({"date": parts[:2], "N": [1, 2]}, date_format=parts[2], origin=parts[3])


@functools.cache
def _workbook():
    import openpyxl

    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in ["tank", "day", "N"], ["A", 0, 1.5], ["B", 1, "<0.1"]:
        book.active.append(row)
    book.save(content)
    with zipfile.ZipFile(content) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist() if "docProps" not in name}


def workbook(random):
    parts = dict(_workbook())
    name = random.choice([*parts, *["xl/worksheets/sheet1.xml"] * 20])
    cells = ['r="A1"', 'r="C9"', 'r="ZZ3"', 'r="XFD1048576"', 'r="A0"', 't="b"', 't="e"', 't="d"', 't="s"']
    parts[name] = mutations.text(random, parts[name], random.choice([cells, mutations.WORDS]))
    with zipfile.ZipFile("table.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    if random.random() < 0.1:
        Path("table.xlsx").write_bytes(mutations.binary(random, Path("table.xlsx").read_bytes()))
    _read_observations("table.xlsx")


def write_netcdf(random, path):
    """With odd attributes or values, or else damaged bytes."""
    clock = {"units": "days since 2021-06-01", "calendar": "standard", "bounds": "edges"}
    data = xr.Dataset(
        {
            "N": (("time", "depth"), [[1.0, 2], [3, 4]], {"units": "µM", "cell_methods": "time: mean"}),
            "edges": (("time", "side"), [[0.0, 1], [1, 2]]),
        },
        {"time": ("time", [0.0, 1], clock), "depth": ("depth", [5.0, 10], {"units": "m", "positive": "down"})},
    )
    chosen, way = data.variables[random.choice(list(data.variables))], random.randrange(4)
    if way < 2:
        key = random.choice([*chosen.attrs, "scale_factor", "missing_value", "coordinates"])
        words = [word for word in mutations.WORDS if "\0" not in word]
        chosen.attrs[key] = random.choice([1.5, [1, 2], mutations.text(random, chosen.attrs.get(key, "N"), words)])
    elif way == 2:
        name = random.choice(list(data.variables))
        odd = random.choice([1e308, -1.0, np.nan, np.inf, 1e18, "text"])
        data[name] = data[name].dims, np.where(data[name] == data[name].max(), odd, data[name]), data[name].attrs
    try:
        data.to_netcdf(path, engine=random.choice(["scipy", "h5netcdf"]))
    except (TypeError, ValueError, AttributeError, RuntimeWarning):  # xarray does not write all that it is given
        Path(path).write_bytes(b"CDF")
    if way == 3:
        Path(path).write_bytes(mutations.binary(random, Path(path).read_bytes(), ">i"))


def netcdf(random):
    write_netcdf(random, "table.nc")
    _read_observations("table.nc", **ORIGIN)


TARGETS = {each.__name__: each for each in (observations, forcing, formula, unit, date, workbook, netcdf)}
