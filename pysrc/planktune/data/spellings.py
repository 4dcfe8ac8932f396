"""Units that are spelled out in words, or glued to the name of a column."""

import re

_PREFIXES = {"kilo": "k", "deci": "d", "centi": "c", "milli": "m", "micro": "μ", "nano": "n", "pico": "p"}
_UNITS = {  # patterns, of which the first that fits holds
    r"g(?:ram(?:me)?s?)?[-_ .]?at(?:om)?s?\.?": "mol",  # a gram-atom
    r"gram(?:me)?s?|g": "g",
    r"molar": "M",
    r"mole?s?": "mol",
    r"lit(?:er|re)s?|l": "l",
    r"met(?:er|re)s?": "m",
    r"einsteins?": "E",
    r"watts?": "W",
}
_SUBSTANCES = {
    **{"carbon": "C", "nitrogen": "N", "phosphorus": "P", "silicon": "Si", "iron": "Fe", "oxygen": "O2"},
    **{"nitrate": "NO3", "nitrite": "NO2", "ammonium": "NH4", "phosphate": "PO4", "chlorophyll": "Chl"},
}
_PREFIX = rf"(?:{'|'.join(_PREFIXES)})[-_ ]?"
_SUBSTANCE = r"(?:(?:NO3|NO2|NH4|PO4)-)?(?:C|N|P|Si|Fe|O2|CO2|NO3|NO2|NH4|PO4|SiO2|Chl)"

# The parts of a unit in a header. R and janitor write dots or underscores for all other signs.
_GAP = r"[-_ ,/.]"
_AMOUNT = rf"(?:{_PREFIX}|mc|[μunmpk])?(?:g(?:ram(?:me)?s?)?(?:[-_ .]?at)?|mole?s?)(?:[_ .]?(?:C|N|P|Si|O2|Chl))?"
_COUNT = r"cells?|ind|individuals|(?:micro|[μu])E(?:insteins?)?|W(?:atts?)?(?=[_ /.]*(?:per[_ .])?m)"
_SPACE = (
    rf"(?:{_PREFIX}|[μum])?l(?:it(?:er|re)s?)?|kg|kilograms?|[cd]?m[._^]?-?[23]"
    r"|(?:cubic|square|sq)[_ .]m(?:et(?:er|re)s?)?"
)
_TIME = r"d|day|h|hr|hour|s|sec|yr|year"
_PER = r"[_ /.]{0,2}(?:per[_ .]?)?"
_INVERSE = r"(?:[-_ .]{0,2}1)?"
_START = rf"(?:^|{_GAP}+(?:in[_ .])?|(?-i:(?<=[A-Z\d])(?=[μumn][gmM])))"
_RATIO = (
    rf"(?i){_START}(?P<amount>{_AMOUNT}|{_COUNT}){_PER}(?P<space>{_SPACE}){_INVERSE}(?:SW)?"
    rf"(?:(?=[_ /.]){_PER}(?P<time>{_TIME}){_INVERSE})?(?:[_ .]as[_ .](?P<substance>{_SUBSTANCE}))?\.*(?=$|_)"
)
_MOLAR = rf"{_START}([μunm]M|(?i:(?:{_PREFIX})?molar))\.*(?=$|_)"
_ALONE = (
    rf"(?:{_PREFIX}(?:g|grams?|mole?s?)|[μunmpk]g|[μunmp]mol)(?:C|N|P)?|grams?|[μu]E|per[_ .](?:{_SPACE})"
    r"|[μuncmk]m|ft|feet|ppm|ppb|percent|pct|lux|dbar|kelvin|celsius|fahrenheit|[x×]10(?:00+|\^\d)"
)


def in_symbols(unit: str) -> str:
    """`mg C per m3` for `milligrams of carbon per cubic metre`, and `mg N/l` for `mg/l as N`."""
    text = re.sub(r"(?i)(?<![a-z])mcg", "μg", unit)
    text = re.sub(rf"(?i)(?<![^\W\d_])({_PREFIX}|[μunmk])?({'|'.join(_UNITS)})(?![^\W\d_])", _symbol, text)
    if re.search(r"(?<![^\W\d_])[μunmpk]?(g|mol|l|m|W|E)(?![^\W\d_])|_per_", text):
        text = text.replace("_", " ")
    text = re.sub(rf"(?i)\b(?:of )?({'|'.join(_SUBSTANCES)})\b", lambda word: _SUBSTANCES[word[1].lower()], text)
    text = re.sub(r"(?i)\bcubic ([cd]?m)\b|\b([cd]?m) cubed\b", r"\1\g<2>3", text)
    text = re.sub(r"(?i)\bsq(?:uare|\.)? ([cdk]?m)\b|\b([cdk]?m) squared\b", r"\1\g<2>2", text)
    return re.sub(
        rf"(?i)^([μunmpk]?(?:g|mol))( ?(?:/|per |(?<= )) ?(?:m?l|d?m\^?-?[23])(?:\^?-1)?)[- ,]+(?:as )?({_SUBSTANCE})$",
        r"\1 \3\2",
        text,
    )


def _symbol(word: re.Match[str]) -> str:
    """A symbol stays as it is, since its letter case has a meaning."""
    prefix = (word[1] or "").rstrip("-_ ")
    if len(prefix) < 2 and word[2].lower() in ("g", "l", "mol"):
        return word[0]
    symbol = next(symbol for pattern, symbol in _UNITS.items() if re.fullmatch(pattern, word[2], re.IGNORECASE))
    return _PREFIXES.get(prefix.lower(), prefix.lower()) + symbol


def glued_unit(header: str) -> tuple[str, str] | None:
    """The name and the unit in a header such as `no3_umolL` or `c_microgram_per_l`.

    The name stays whole unless it ends in a concentration or the like.
    """
    if glued := re.search(_RATIO, header):
        amount = re.sub(r"[_.]", " ", glued["amount"])
        amount = re.sub(r"(?i)(gram|mole?)s?(?=[CNP]$)", r"\1 ", amount)
        space = re.sub(r"[-^._](?=[-\d])", "", glued["space"]).replace(".", " ")
        counted = " ".join(filter(None, [amount, glued["substance"]]))
        unit = "/".join(filter(None, [counted, space, glued["time"]]))
    elif glued := re.search(_MOLAR, header):
        unit = glued[1]
    else:
        return None
    return header[: glued.start()] if glued.start() and glued.end() == len(header) else header, unit


def trace_of_unit(header: str) -> str:
    """A word of a header that seems to be a unit or a part of one, as in `POC_ug` or `depth_cm`; else "".

    After a number it is a part of the name, as in `chl_20_um`.
    """
    if scale := re.search(r"[Tt]emp(?:erature)?([FK])$", header):
        return f"deg{scale[1]}"
    for word in re.finditer(rf"{_GAP}({_ALONE})(?=$|{_GAP})", header):
        if not re.search(rf"(?:{_GAP}|[<>])\d+$", header[: word.start()]):
            return word[1].replace("pct", "percent")
    return ""


def unit_of_time(name: str) -> str:
    """The unit in the name of a column of times, as in `t_sec` or `sampling day`; else "".

    A `year` or `month` in the singular is one of the calendar, and no unit.
    """
    if since_event := re.fullmatch(r"(?i)([hd])p[ifh]", name):  # hours or days post infection, fertilisation or hatch
        return since_event[1]
    at_end = r"(?:h|hr|min|sec|msec|wk)(?=s?$)|(?<=[_ .])(?:d|s|ms|yr(?=s?$))(?=s?$)"
    anywhere = r"day|hour|minute|second|week|(?:month|year)(?=s)"
    words = re.findall(rf"(?i)(?:^|[_ .])({at_end}|{anywhere})s?(?![a-z])", name)
    return words[0] if len(words) == 1 and not re.match(r"(?i)second\b", name) else ""
