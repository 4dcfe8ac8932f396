"""What the name of a column says: its part in the table, and its unit."""

import functools
import re
import unicodedata
from collections.abc import Collection

from planktune.data.spellings import glued_unit, in_symbols, trace_of_unit

DATES = (
    *("date", "datetime", "date/time", "date_time", "date time", "timestamp"),
    *("date_start", "start_date", "timestamp_start"),
)
ROLES = {
    "time": ("time", "day", "days", "hour", "hours", "start", "time_start", "start_time", *DATES),
    "until": ("until", "end", "time_end", "end_time", "date_end", "end_date", "date/time end", "timestamp_end"),
    "experiment": ("experiment", "tank", "mesocosm", "site", "station"),
    "replicate": ("replicate", "rep"),
    "depth": ("depth", "depth water"),
    "variable": ("variable",),
    "value": ("value",),
    "unit": ("unit", "units"),
    "sigma": ("sigma", "sd", "se", "sem", "std", "stdev", "std dev", "std e", "error", "uncertainty"),
    "limit": ("limit", "lod", "detection_limit", "detection limit"),
    "count": ("count", "sample_size", "sample size"),
}
KEYS = ("experiment", "time", "until", "depth", "replicate")  # together they name a sample
DETAILS = ("sigma", "limit", "count")  # of all values, or of one variable as in N_sigma
REMARKS = ("comment", "comments", "note", "notes", "remark", "remarks")
DATE = "date"  # stands for the unit of a column of dates
LONGEST_NAME = 1000

_ROLE = {name: role for role, names in ROLES.items() for name in names}
_IMPLIED = {"day": "day", "days": "day", "hour": "hour", "hours": "hour"} | dict.fromkeys(DATES, DATE)
_BRACKETS = (  # each gives the name, the unit and the rest of the name
    r"(.+?) *\[([^\[\]]*)\]( .*)?",
    r"(.+?) *\((.*)\)([ _].*)?",
    r"(time)[_ /](d|days?|h|hrs?|hours?|min|s)()",
    r"((?:.*[_ ])?(?:temp\w*?|sst)|t(?=[_ ,]+[°d]))[_ ,]+(K|[CF]|(?:°|deg_?)[CF])()",
)


def tidy(name: object) -> str:
    """A name with one spelling for µ, superscripts, brackets and spaces."""
    text = re.sub(r"(?<=[0-9])(?=[⁻⁰¹²³⁴-⁹])", "^", str(name))  # or 10³ would become 103
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def folded(name: str) -> str:
    """What the spellings of one name have in common: no case, full stop or idle zeros, and one form of accent."""
    text = (name if name.isascii() else tidy(name)).casefold().rstrip(".\0")
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", text) if text[:1].isdigit() else text


def role_of(name: str) -> str | None:
    return _ROLE.get(name.casefold())


def match(name: str, valid: Collection[str]) -> str | None:
    """`name` as `valid` spells it, if the two are the same when `folded`."""
    if name in valid:
        return name
    return _by_folded(tuple(valid)).get(folded(name))


@functools.lru_cache(maxsize=8)
def _by_folded(names: tuple[str, ...]) -> dict[str, str | None]:
    """None where several names are alike."""
    spellings: dict[str, str | None] = {}
    for name, key in zip(names, map(folded, names), strict=True):
        spellings[key] = None if key in spellings else name
    return spellings


def mentions(text: str, name: str) -> bool:
    return bool(text and re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text))


def detail_of(name: str, owners: Collection[str]) -> tuple[str, str] | None:
    """For a name such as N_sd, the variable among `owners` and what the column says of it."""
    for gap in re.finditer(r"[_. ]", name):
        left = name[: gap.start()]
        right = name[gap.end() :]
        for owner, word in (left, right), (right, left):
            role = "count" if word == "n" else role_of(word)
            if role in DETAILS and (variable := match(owner, owners)):
                return variable, role
    return None


def split_unit(header: str) -> tuple[str, str]:
    """The name and the unit in a header such as `Chl a [µg/l]`, `time (days)` or `no3_umolL`."""
    name = header
    unit = ""
    if header.isalnum() and not header.endswith(
        ("l", "L", "M", "F", "K", "kg", "m2", "m3")
    ):  # spares compiling the patterns
        return name, unit_of(name, unit)
    if re.fullmatch(r"\w+[(\[]\d+[)\]]", header) or len(header) > LONGEST_NAME:  # an index, or a title
        return name, unit
    if element := re.fullmatch(r"(\w+)(\(\d+\))([ _].+)", header):  # of an array, as in P(3)_sd
        array, number, rest = element.groups()
        name, unit = split_unit(array + rest)
        return name.replace(array, array + number, 1), unit
    if parts := next(filter(None, (re.fullmatch(form, header, re.IGNORECASE) for form in _BRACKETS)), None):
        name = parts[1].rstrip("_") + (parts[3] or "")
        unit = parts[2].strip()
        if role_of(unit) in DETAILS:
            name = f"{name} {unit}"
            unit = ""
    elif glued := glued_unit(header):
        name, unit = glued
    elif parts := re.fullmatch(r"(.+?),? ((?:10\S+ |[μunmp]?(?:g|mol) )?\S+/\S.*)", header):
        name = parts[1]
        unit = parts[2]
    else:
        unit = trace_of_unit(header)
    return name, unit_of(name, unit)


def unit_of(name: str, stated: str) -> str:
    """A stated unit, with what the name adds to it: POC in µg/L is in µg C/L, and `day` is in days."""
    if stated in ("", "±"):
        return _IMPLIED.get(name.casefold(), "")
    stated = tidy(stated)
    if element := re.fullmatch(r"(?:[PDT][OI]|T|(?:NO[23x]|NH4|PO4)-)([CNP])", name, re.IGNORECASE):
        return re.sub(r"(?i)^([μunm]?g)(?= ?/| [lm]| per )", rf"\1 {element[1].upper()}", in_symbols(stated))
    return stated
