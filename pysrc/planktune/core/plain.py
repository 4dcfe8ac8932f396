"""Outcomes of work as JSON and raw bytes. Unlike a pickle, that names no function, so reading it runs nothing."""

import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from planktune.core.notes import Note

COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: Any, raw: bytearray, strict: bool = True) -> Any:
    """What JSON can hold; the contents of arrays are added to `raw`.

    What cannot be rebuilt raises TypeError or, unless `strict`, stands as the name of its type.
    """
    kind = type(value)

    def encoded(values: Any) -> list[Any]:
        return [encode(item, raw, strict) for item in values]

    if value is None or kind in (bool, int, float, str):
        return value
    if kind is np.ndarray and value.dtype == object:
        return ["objects", value.shape, encoded(value.flat)]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcmMSU":
        # Sums depend on the layout, by rounding, so it is kept.
        start = len(raw)
        order = "F" if np.asarray(value).flags.fnc else "C"
        raw += np.asarray(value).tobytes("F" if order == "F" else "C")
        return ["array" if kind is np.ndarray else "scalar", value.dtype.str, value.shape, order, start]
    if kind in COLLECTIONS.values():
        return [kind.__name__, encoded(value)]
    if kind is dict:
        return ["dict", encoded(value), encoded(value.values())]
    if kind is Note:
        return ["note", str(value), value.code, value.severity]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind is range:
        return ["range", value.start, value.stop, value.step]
    if kind is np.random.SeedSequence:
        return ["seeds", encode(value.state, raw, strict)]
    if kind is np.random.Generator and type(bits := value.bit_generator) is np.random.PCG64:
        return ["generator", *encoded([bits.seed_seq, bits.state])]
    if (pd := sys.modules.get("pandas")) and isinstance(value, pd.Index):
        levels = [value.get_level_values(level).to_numpy() for level in range(value.nlevels)]
        return ["index", *encoded([levels, list(value.names)])]
    if pd and kind is pd.Series:
        return ["series", *encoded([value.to_numpy(), value.index, str(value.dtype), value.name])]
    if pd and kind is pd.DataFrame:
        columns = [column.reset_index(drop=True) for _, column in value.items()]
        return ["frame", *encoded([columns, value.index, value.columns, value.attrs])]
    if (xr := sys.modules.get("xarray")) and kind in (xr.Dataset, xr.DataArray):
        return [kind.__name__, *encoded([value.to_dict(data="array")])]
    if _is_record(kind):
        if isinstance(value, tuple):
            return ["record", kind.__module__, kind.__name__, encoded(value)]
        members = getattr(value, "__dict__", None) or {
            field.name: getattr(value, field.name) for field in fields(value)
        }
        return ["record", kind.__module__, kind.__name__, encode(members, raw, strict)]
    if strict:
        raise TypeError(f"a {kind.__name__} cannot be stored")
    return kind.__name__


def decode(value: Any, raw: bytes) -> Any:
    """The inverse of `encode`."""

    def decoded(values: Any) -> list[Any]:
        return [decode(item, raw) for item in values]

    match value:
        case ["objects", shape, items]:
            return np.fromiter(decoded(items), dtype=object).reshape(shape)
        case ["array" | "scalar" as kind, dtype, shape, order, start]:
            array = np.frombuffer(raw, dtype, int(np.prod(shape)), start).copy().reshape(shape, order=order)
            return array if kind == "array" else array[()]
        case ["dict", keys, items]:
            return dict(zip(decoded(keys), decoded(items), strict=True))
        case ["note", text, code, severity]:
            return Note(text, code, severity)
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["range", *ends]:
            return range(*ends)
        case ["seeds", state]:
            return np.random.SeedSequence(**decode(state, raw))
        case ["generator", seeds, state]:
            bits = np.random.PCG64(decode(seeds, raw))
            bits.state = decode(state, raw)
            return np.random.Generator(bits)
        case ["record", module, name, content]:
            record: Any = vars(sys.modules[module])[name]
            if not _is_record(record):
                raise TypeError(f"{name} is not a record")
            if issubclass(record, tuple):
                return tuple.__new__(record, decoded(content))
            made = object.__new__(record)
            for key, item in decode(content, raw).items():
                object.__setattr__(made, key, item)
            return made
        case ["index" | "series" | "frame" as kind, *parts]:
            return _pandas(kind, decoded(parts))
        case ["Dataset" | "DataArray" as kind, content]:
            import xarray as xr

            return getattr(xr, kind).from_dict(decode(content, raw))
        case [kind, items]:
            return COLLECTIONS[kind](decoded(items))
    return value


def _pandas(kind: str, parts: list[Any]) -> Any:
    import pandas as pd

    if kind == "series":
        return pd.Series(*parts)
    if kind == "index":
        levels, names = parts
        return (
            pd.Index(levels[0], name=names[0]) if len(levels) == 1 else pd.MultiIndex.from_arrays(levels, names=names)
        )
    columns, index, header, attrs = parts
    table = pd.DataFrame(dict(enumerate(columns)), range(len(index))).set_axis(index).set_axis(header, axis=1)
    table.attrs = attrs
    return table


def _is_record(kind: Any) -> bool:
    """Whether it is a dataclass or a named tuple of ours."""
    ours = isinstance(kind, type) and kind.__module__.startswith("planktune.")
    return ours and (is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields")))
