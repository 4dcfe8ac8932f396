"""`planktune models`."""

import argparse
import json
import math
from dataclasses import asdict
from typing import Any

import planktune as pt
from planktune.core import text


def add_to(commands: Any) -> None:
    parser = commands.add_parser("models", help="list the built-in models, or one model's parameters")
    parser.add_argument("model", nargs="?", help="a built-in name, or the path of a card")
    parser.add_argument("--json", action="store_true", help="print JSON, with all that the cards declare")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from planktune.models.loading import built_in_names

    models = [pt.load_model(name) for name in ([options.model] if options.model else built_in_names())]
    if options.json:
        print(json.dumps({model.card.name: _declared(model.card) for model in models}, indent=1))
    elif options.model:
        print(models[0])
    else:
        for card in (model.card for model in models):
            lines = [f"variables: {', '.join(card.variables)}", f"parameters: {', '.join(card.parameters)}"]
            print(f"{card.name}: {card.about}\n{text.bullets(lines)}\n")
        print("`planktune models NAME` gives values, ranges, units and meanings. `planktune new` starts your own.")


def _declared(card: Any) -> dict[str, Any]:
    parameters = {}
    for name, parameter in card.settings.items():
        limits = parameter.bounds and [limit if math.isfinite(limit) else None for limit in parameter.bounds]
        parameters[name] = {"value": parameter.start, "range": limits, "unit": parameter.unit, "about": parameter.about}
    parts = {
        key: {name: asdict(variable) for name, variable in getattr(card, key).items()}
        for key in ("variables", "forcing")
    }
    return {"about": card.about, "time_unit": card.time_unit, "parameters": parameters} | parts
