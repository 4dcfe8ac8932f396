"""`planktune check`."""

import argparse
from pathlib import Path
from typing import Any

from planktune.core import text
from planktune.core.exceptions import PlanktuneError


def add_to(commands: Any) -> None:
    check = commands.add_parser("check", help="compile a card; check its derivatives and totals, and time it")
    check.add_argument("card", type=Path, help="a model.toml, or its folder")
    check.add_argument("--forcing", metavar="TABLE", help="for the trial run; by default, the card's values")
    check.add_argument("--start", type=float, default=0.0, metavar="TIME", help="of the trial run (default: 0)")
    check.add_argument("--until", type=float, metavar="TIME", help="its end (default: 30 time units or steps later)")
    check.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from planktune.models.checkup import check

    failed = []
    for topic, verdict, detail in check(options.card, options.forcing, options.start, options.until):
        print(f"{verdict:<7}{topic:<14}{detail}".replace("\n", "\n" + " " * 21), flush=True)
        if verdict == "FAILED":
            failed.append(topic)
    if failed:
        raise PlanktuneError(f"{options.card} failed the check of {text.listing(list(dict.fromkeys(failed)))}")
