"""A source as fparser's tree, and the few ways in which the reader looks at that tree."""

import re
import threading
from typing import Any

from fparser.common.readfortran import FortranStringReader
from fparser.common.sourceinfo import FortranFormat
from fparser.two.Fortran2003 import Program
from fparser.two.parser import ParserFactory
from fparser.two.symbol_table import SYMBOL_TABLES
from fparser.two.utils import Base

from planktune.models.source import Source, formulations_file

Syntax = Any  # a node of fparser's tree
MOST_NESTED_CALLS = 10
MOST_NESTED_BRACKETS = 50
FORMULATION = re.compile(r"^ *(?:\w+ )*function (\w+)\(.*?end function \1$", re.MULTILINE | re.DOTALL)
# `size**-0.25` is common, though not standard. gfortran reads it as `size**(-0.25)`, and fparser not at all.
SIGNED_EXPONENT = re.compile(
    r"\*\* *(- *(?:[\d.]+(?:[ed][-+]?\d+)?(?:_\w+)?|[a-z][\w%]*))(?= *(?:[-+/,)\]!\n]|\*(?! *[*&])))", re.IGNORECASE
)
STRING = re.compile(r"""(['"]).*?\1""")
# What no compiler would take, in a statement at which fparser stops.
MISTAKE = re.compile(
    r"""
      ^(end|else|contains)[\w ]*$                   # a construct that is not closed, or was never opened
    | [-+*/=,]$ | ^[-+*/]                           # a line that lacks its &
    | [-+]\s*[*/] | [\^{}'"]                        # a stray sign
    | ^[\w%]+\s*=.*[\w)](\s+[a-z0-9]|(?<=\))[\w(])  # no operator between two terms
    """,
    re.IGNORECASE | re.VERBOSE,
)

_parsing = threading.Lock()  # fparser keeps its grammar and its symbol tables in globals
_grammar: object = None


class ParseError(Exception):
    """fparser came no further than this line of the source's text. It also fails on some forms that gfortran takes."""

    def __init__(self, line: int, is_certain: bool = False) -> None:
        self.line = line
        self.is_certain = is_certain


class TooDeepError(ParseError):
    """A statement has too many terms, or too many calls within each other."""


def parse(source: Source) -> list[Syntax]:
    """The modules and other program units."""
    _check_nesting(source.text)
    reader = _reader(SIGNED_EXPONENT.sub(r"**(\1)", _without_unused_formulations(source)))
    with _parsing:
        parser = _parser()
        try:
            program = parser(reader)
        except RecursionError:
            raise TooDeepError(reader.linecount) from None
        except Exception:  # on bad input, fparser raises many kinds besides its own
            raise _failure(source, reader.linecount) from None
        finally:
            SYMBOL_TABLES.clear()
    units = list(program.content) if program else []
    if any(kind(unit) == "Main_Program0" for unit in units):  # statements outside any unit; the others are then lost
        raise ParseError(line_of(units[-1]))
    return units


def _check_nesting(text: str) -> None:
    """fparser's time doubles with each `name(` within another."""
    is_named: list[bool] = []
    for token in re.finditer(r"!.*|\w *\(|[()]|(?<=\w) *\n", text):
        if token[0].startswith("!"):
            continue
        if token[0].endswith("("):
            is_named.append(token[0] != "(")
        elif token[0] == ")":
            del is_named[-1:]
        else:  # the end of a statement
            is_named.clear()
        if sum(is_named) > MOST_NESTED_CALLS or len(is_named) > MOST_NESTED_BRACKETS:
            raise TooDeepError(text.count("\n", 0, token.start()) + 1)


def _failure(source: Source, line: int) -> ParseError:
    """For the statement at this line."""
    statements = [item for item in _reader(source.text) if item.span[0] <= line <= item.span[1]]
    codes = [STRING.sub("s", getattr(item, "line", "")) for item in statements]
    is_certain = any(code.count("(") != code.count(")") or MISTAKE.search(code) for code in codes)
    return ParseError(statements[0].span[0] if statements else line, is_certain)


def _reader(text: str) -> Any:
    reader = FortranStringReader(text, include_dirs=[], ignore_comments=True)
    reader.set_format(FortranFormat(True, False))
    reader.exit_on_error = False
    return reader


def _parser() -> Any:
    """The grammar is set up again only if other code has since made a parser, perhaps for an older standard."""
    global _grammar
    if Base.subclasses is not _grammar:
        ParserFactory().create(std="f2008")
        _grammar = Base.subclasses
    return Program


def _without_unused_formulations(source: Source) -> str:
    """Parsing them all would take longer than the rest. Lines keep their numbers."""
    if source.places[0][0] == source.path or source.places[0][0] != formulations_file():
        return source.text
    library, ending, rest = source.text.partition("end module pt_formulations")
    words = set(re.findall(r"\w+", re.sub(r"&\s*&", "", rest).lower()))
    library = FORMULATION.sub(lambda match: match[0] if match[1] in words else "\n" * match[0].count("\n"), library)
    return library + ending + rest


def kind(node: Syntax) -> str:
    """The rule of the standard's grammar that it matches, such as "If_Construct"."""
    return type(node).__name__


def name_of(node: Syntax) -> str:
    return str(node).lower()


def listed(node: Syntax) -> list[Syntax]:
    """The items of a list, which may be missing or stand alone."""
    if node is None:
        return []
    return list(node.items) if kind(node).endswith("_List") else [node]


def line_of(node: Syntax) -> int:
    """Where a statement or construct starts in the source's text, from 1."""
    while hasattr(node, "content"):
        node = node.content[0]
    while node.item is None:
        node = node.parent
    return node.item.span[0]


def quoted(node: Syntax) -> str:
    """Its start, for a message."""
    text = str(node).strip().partition("\n")[0]
    return f"`{text}`" if len(text) <= 60 else f"`{text[:57]}...`"
