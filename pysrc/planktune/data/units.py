"""Units as people write them, such as `µg C/L` or `mmol N m-3`, converted by pint."""

import math
import re
from functools import cache
from typing import Any, NamedTuple

from planktune.core.exceptions import InputError
from planktune.data.names import tidy
from planktune.data.numbers import LARGEST
from planktune.data.spellings import in_symbols

# What is counted, and the grams in a mole of it (IUPAC's abridged atomic weights).
SUBSTANCES = {
    "c": ("C", 12.011),
    "n": ("N", 14.007),
    "p": ("P", 30.974),
    "si": ("Si", 28.085),
    "fe": ("Fe", 55.845),
    "o2": ("O2", 31.998),
    "co2": ("C", 44.009),
    "no3": ("N", 62.004),
    "no2": ("N", 46.005),
    "nh4": ("N", 18.039),
    "po4": ("P", 94.970),
    "sio2": ("Si", 60.083),
    "chl": ("Chl", 893.51),
}
LONGEST = 80
# pint puts any prefix before any unit, so that `pd` is a picoday and `da` a tenth of a year. These are the ones in use.
_SMALL = ("deci", "centi", "milli", "micro", "nano", "pico", "femto")
_HUGE = ("mega", "giga", "tera", "peta")
_PREFIXES = {
    "second": ("milli", "micro"),
    "year": ("kilo", "mega"),
    "meter": ("kilo", "deci", "centi", "milli", "micro", "nano"),
    "liter": _SMALL,
    "molar": _SMALL,
    **dict.fromkeys(("gram", "mole", "joule", "watt", "calorie", "siemens"), ("atto", *_SMALL, "kilo", *_HUGE)),
    **dict.fromkeys(("pascal", "bar", "standard_atmosphere"), (*_SMALL, "hecto", "kilo", "mega")),
}
_NO_PREFIX = ("minute", "hour", "day", "week", "month", "kelvin", "degree_Celsius")
_AMOUNT = re.compile(
    r"(?<![^\W\d])([μunmpkMPT]?)(g|mol|M)"
    rf"(?:[ -]?(?i:(?:(?:NO3|NO2|NH4|PO4)-)?({'|'.join(SUBSTANCES)})(?:(?<=l)[ -]?a)?))?(?!\w)"
)
_SPELLINGS = (
    (r"(?i)\b(?:mu |micro ?|Μ)(?=mol|g|l\b|M\b)", "μ"),
    (
        r"(?i)\b[μunmp]?mol|(?-i:\b[μUNMK]?G\b|\b[μUM]L\b|\bM(?=\^?-?\d)|\b[DHS]\b|\b[UNM](?=M\b))",
        lambda m: m[0].lower(),
    ),
    (r"(?i)(?:°|º|\bdeg(?:rees?)?[ _.]?) ?(?:c|celsius)\b|^o?c$|^celsius$", "degC"),
    (r"(?i)^(?:deg(?:rees?)?[ _.]?(?:f|fahrenheit)|fahrenheit)$", "degF"),
    (r"(?i)^(?:deg(?:rees?)?[ _.]?(?:k|kelvin)|kelvins?)$", "K"),
    (r"(?i)\b(?:dd|hh|ss)\b", lambda m: m[0][0].lower()),  # as in the format of a date
    (r"(?i)^percent$", "percent"),
    (r"(?i)\bwks?\b", "week"),
    (r"(?i) (?:photons?|quanta)\b", ""),
    (r"\b([μum]?)(?:E|[Ee]insteins?)\b", r"\1mol"),
    (r"(?i)\b(?:cells?|animals|individuals|ind\.?)(?!\w)|#|^-$", "1"),
    (r"(?i)\bper\b", "/"),
    (r"^ ?/", "1/"),
    (r"^[x×] ?(?=10)", ""),
    (r"(?<=\w)[.·](?=[^\W\d])", " "),
)


class Conversion(NamedTuple):
    """A value in the new unit is `scale` × value + `offset`."""

    scale: float = 1.0
    offset: float = 0.0
    assumed: str = ""  # an element that only the old unit names

    def describe(self, old: str, new: str) -> str:
        steps = []
        if self.scale != 1:
            steps.append(f"× {self.scale:.6g}")
        if self.offset:
            steps.append(f"{self.offset:+.6g}")
        assumed = f", which is taken to count {self.assumed}" if self.assumed else ""
        return f"converted from {old} to {new}{assumed} ({' '.join(steps) or 'the same numbers'})"


class _Reading(NamedTuple):
    quantity: Any
    kinds: list[str]  # "g" or "mol" for each amount, so that g/g is not taken for mol/mol
    elements: list[str]


@cache
def conversion(old: str, new: str) -> Conversion:
    """From one unit to another. A mass becomes moles only by the substance that its own unit names."""
    if not old or not new or tidy(old) == tidy(new):
        return Conversion()
    for in_moles in True, False:
        source = _read(old, in_moles)
        target = _read(new, in_moles)
        if source.elements and target.elements and source.elements != target.elements:
            raise InputError(f"{old!r} counts {'/'.join(source.elements)}, but {new!r} {'/'.join(target.elements)}")
        if source.kinds == target.kinds and (images := _images(source.quantity, target.quantity)):
            zero, one = images
            assumed = "/".join(source.elements) if not target.elements else ""
            rounded = float(f"{one - zero:.6g}")  # so that µmol/L is mmol m-3 to the last bit
            return Conversion(
                rounded if math.isclose(rounded, one - zero, rel_tol=1e-13) else one - zero, zero, assumed
            )
    if source.kinds == ["g"] and target.kinds == ["mol"] and not source.elements:
        raise InputError(f"{old!r} does not say what is weighed, as 'µg C/L' does, so it cannot become {new!r}")
    raise InputError(f"{old!r} cannot be converted to {new!r}")


def _images(source: Any, target: Any) -> tuple[float, float] | None:
    """What 0 and 1 of one unit are in the other, if it is of the same kind and of a size that can be reckoned with."""
    try:
        zero, one = (_registry().Quantity(size, source.units).m_as(target.units) / target.m for size in (0.0, source.m))
    except (TypeError, ArithmeticError):  # pint's errors of dimension are TypeErrors
        return None
    return (zero, one) if 1 / LARGEST < one - zero < LARGEST else None


def to_model(name: str, unit: str, wanted: str, where: str, notes: list[str]) -> Conversion:
    """The conversion of a table's variable to its unit in a card, which is added to `notes`."""
    try:
        change = conversion(unit, wanted)
    except InputError as error:
        raise InputError(
            f"{where}, {name}: {error}. Read the table with units={{{name!r}: UNIT}} to state its unit, and with "
            f"columns={{{name!r}: 'COLUMN * FACTOR'}} to convert it yourself"
        ) from None
    if unit and tidy(unit) != tidy(wanted):
        done = f"is {change.describe(unit, wanted)}" if wanted else f"stays in {unit}, as the model gives it no unit"
        note = f"{name} {done}."
        if note not in notes:
            notes.append(note)
    return change


def _read(unit: str, in_moles: bool) -> _Reading:
    kinds = []
    elements = []
    text = tidy(unit)

    def amount(written: re.Match[str]) -> str:
        element, mass = SUBSTANCES.get((written[3] or "").lower(), ("", 0.0))
        if element:
            elements.append(element)
        weighed = written[2] == "g" and not (in_moles and element)
        kinds.append("g" if weighed else "mol")
        return f"({written[1]}mol/{mass})" if written[2] == "g" and not weighed else f"({written[1]}{written[2]})"

    try:
        if len(text) > LONGEST:
            raise ValueError
        text = in_symbols(text)
        for pattern, spelling in _SPELLINGS:
            text = re.sub(pattern, spelling, text)
        text = re.sub(r"(?<=[^\W\d]|\))(?<!\de)(-?\d)(?![\d.])", r"**\1", _AMOUNT.sub(amount, text))
        text = re.sub(r"(?<=[\w)]) +(?=[\w(])", "*", text)
        # pint works out powers of whole numbers exactly, so a tower of them would never end. Floats just overflow.
        text = re.sub(r"(?<![\w.])(?<![\d.][eE][-+])\d[\d_,]*+(?!\.|[eE][-+]?\d)", r"\g<0>.0", text)
        quantity = _registry().Quantity(1.0, text) if text.isalpha() else _registry().Quantity(_registry()(text))
        # 106 cells/ml is 10⁶ that has lost its superscript.
        if not 0 < float(quantity.m) < math.inf or re.match(r"10[1-9]", text) or _has_odd_prefix(quantity):
            raise ValueError
    except ImportError:
        raise
    except Exception:  # pint's parser raises errors of many kinds, AssertionError among them
        raise InputError(f"{unit!r:.90} is not a known unit") from None
    return _Reading(quantity, kinds, elements)


def _has_odd_prefix(quantity: Any) -> bool:
    """Whether a prefix is more likely an abbreviation or a slip of the letter case, as in `Mg/L`."""
    is_concentration = quantity.dimensionality["[length]"] == -3
    for name, _ in quantity.unit_items():
        prefix, unit, _ = _registry().parse_unit_name(name)[0]
        usual = () if unit in _NO_PREFIX else _PREFIXES.get(unit, ("kilo", "milli", "micro", "nano"))
        if unit == "fermi" or (prefix and prefix not in usual):  # `fm` is also a fathom
            return True
        if prefix in _HUGE and unit in ("gram", "mole") and is_concentration:
            return True
    return False


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
