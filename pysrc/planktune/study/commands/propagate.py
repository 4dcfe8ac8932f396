"""`planktune propagate`."""

import argparse
from pathlib import Path
from typing import Any

import planktune as pt
from planktune.core import text
from planktune.core.exceptions import InputError

FORMS = "normal:MEAN,SD, uniform:LOWER,UPPER, lognormal:MEDIAN,SIGMA or loguniform:LOWER,UPPER"


def add_to(commands: Any) -> None:
    parser = commands.add_parser("propagate", help="carry uncertain inputs through an emulator of a table of runs")
    parser.add_argument("runs", metavar="RUNS", help="a table with a row for each run")
    about = f"a column, and its distribution: {FORMS} (default: uniform over the runs)"
    parser.add_argument("--input", action="append", required=True, metavar="COLUMN[=DISTRIBUTION]", help=about)
    for flag, form, about in [
        ("--output", "COLUMN[=REFERENCE]", "with a reference, also the chance of exceeding it (default: all others)"),
        ("--log", "COLUMN", "emulate its logarithm"),
    ]:
        parser.add_argument(flag, action="append", default=[], metavar=form, help=about)
    parser.add_argument("--report", type=Path, metavar="HTML", help="also write a report")
    parser.add_argument("--seed", type=int, default=0, help="(default: 0)")
    parser.set_defaults(run=run)


def _distribution(written: str) -> Any:
    kinds = {
        "normal": pt.priors.Normal,
        "uniform": pt.priors.Uniform,
        "lognormal": lambda median, sigma: pt.priors.LogNormal(median=median, sigma=sigma),
        "loguniform": pt.priors.LogUniform,
    }
    kind, _, numbers = written.partition(":")
    try:
        make = kinds[kind.casefold()]
        (first, second) = map(float, numbers.split(","))
    except (KeyError, ValueError):
        raise InputError(f"{written!r} is not of the form {FORMS}") from None
    return make(first, second)


def run(options: argparse.Namespace) -> None:
    from planktune.output.reporting.folder import check_report

    if options.report:
        check_report(options.report, [options.runs])
    inputs, outputs = ([word.partition("=")[::2] for word in given] for given in (options.input, options.output))
    try:
        reference = {name: float(value) for name, value in outputs if value}
    except ValueError as error:
        raise InputError(f"a reference must be a number ({error})") from None
    result = pt.propagate(
        options.runs,
        {name: _distribution(written) if written else None for name, written in inputs},
        [name for name, _ in outputs],
        reference=reference,
        log=options.log,
        seed=options.seed,
    )
    print(result, "Shares of the variance:", text.frame(result.shares, len(result.shares)), sep="\n\n")
    if options.report:
        pt.report([result], options.report, title=f"Uncertainty from {Path(options.runs).stem}")
        print(f"\nWrote {options.report}")
