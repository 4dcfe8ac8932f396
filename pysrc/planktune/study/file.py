"""A study file, read and checked whole."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import planktune as pt
from planktune.core.exceptions import InputError, unknown
from planktune.core.toml import read_toml
from planktune.core.watch import watching
from planktune.models.model import Model
from planktune.study import unnamed
from planktune.study.inputs import Code, Inputs
from planktune.study.signatures import public
from planktune.study.steps import MAIN, Step, checked_seed, read_step
from planktune.study.values import USE, ProblemNamed, Reader, key_path, range_length

KEYS: dict[str, Any] = {"title": str, "about": str, "seed": int, "depends": list[str]}
SECTIONS = ("define", "problem", "problems", "steps")
STAND_IN = "step"  # the key of a model that an earlier step gives
MOST_BYTES = 2**22
MOST_VALUES = 10**6  # once the definitions and ranges are put in
MOST_PARTS = 1000  # problems and steps


@dataclass
class Study:
    text: str
    title: str | None
    about: str
    problems: dict[str, pt.Problem]
    steps: dict[str, Step]
    python: Code


def read_study(path: Path) -> Study:
    """Builds every problem, and checks every step. The working folder must be the file's."""
    text, document = read_toml(path, MOST_BYTES)
    try:
        return _study(text, document)
    except RecursionError:
        raise InputError(f"{path}: its values are nested too deeply, or a definition uses itself") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__


def _study(text: str, document: dict[str, Any]) -> Study:
    python = Code()
    common = Inputs(python)
    for key, value in document.items():
        if key not in (*KEYS, *SECTIONS):
            raise unknown("key", key, (*KEYS, *SECTIONS))
        if key in KEYS:
            Reader(Inputs(python)).value(value, KEYS[key], key, key)
    depends = document.get("depends", [])
    for name in [depends] if isinstance(depends, str) else depends:
        if not Path(name).expanduser().exists():
            raise InputError(f"depends: there is no file {name}")
        common.note(name, folders=True)
    seed = checked_seed(document.get("seed", 0), "seed")
    definitions = _Definitions(_table(document.get("define", {}), "define"))
    main, others, steps = (_table(definitions.put_in(document.get(key, {})), key) for key in SECTIONS[1:])
    if not main or not steps:
        raise InputError("a study needs a [problem] and a step, such as [steps.fit]; `planktune init` writes one")
    if 1 + len(others) + len(steps) > MOST_PARTS:
        raise InputError(f"a study may have at most {MOST_PARTS:,} problems and steps")
    if MAIN in others:
        raise InputError(f"problems.{MAIN}: that is the name of [problem]; choose another")

    study = Study(text, document.get("title"), document.get("about", ""), {}, {}, python)
    began = unnamed.mark_time()
    keys, read, stand_ins = {}, {}, {}
    for name, changes in {MAIN: {}, **others}.items():
        where = "problem" if name == MAIN else key_path("problems", name)
        table, inputs = changes if USE in _table(changes, where) else main | changes, Inputs(python)
        if name != MAIN and isinstance(model := table.get("model"), dict) and model.keys() == {STAND_IN}:
            stand_ins[name] = model[STAND_IN]
            if not isinstance(stand_ins[name], str) or stand_ins[name] not in steps:
                raise unknown("step", stand_ins[name], steps, f"{where}.model")
            table = main | {key: value for key, value in changes.items() if key != "model"}
        with watching() as opened:
            problem = study.problems[name] = _problem(table, Reader(inputs), where)
            if isinstance(problem.model, pt.FunctionModel):
                inputs.fingerprints[f"outputs of the problem {name}"] = unnamed.fingerprint(problem)
        inputs.note_unnamed(opened, began)
        read[name] = inputs
        keys[name] = _hash(sorted(table.items()), sorted((common.hashes | inputs.hashes).items()))
    for name, table in steps.items():
        table, inputs = _table(table, key_path("steps", name)), Inputs(python)
        about = _about(table, study)
        context = _context(study.problems[about].model, study.problems[about].description)
        with watching() as opened:
            step = read_step(name, table, Reader(inputs, study.problems, study.steps, context, later=True), seed)
        inputs.note_unnamed(opened, began)
        problems = step.named(ProblemNamed)
        step.take_models(stand_ins, study.steps)
        for each in common, *map(read.__getitem__, problems), inputs:
            step.inputs |= each.hashes
            step.read_later |= each.read_later
        sources: list[Inputs | Step] = [inputs, *(read[problem] for problem in problems)]
        sources += [study.steps[earlier] for earlier in step.needs]
        for source in sources:
            step.runs_python |= source.runs_python
            step.fingerprints |= source.fingerprints
        step.key = _hash(
            pt.__version__,
            sorted((table | {USE: step.use}).items()),
            step.arguments.get("seed"),
            sorted(step.inputs.items()),
            [(each, keys[each]) for each in problems],
            [study.steps[each].key for each in step.needs],
            [context["origin"], context["time_unit"]],
        )
        step.check(study.problems)
        study.steps[name] = step
    return study


def _about(table: dict[str, Any], study: Study) -> str:
    """The problem in whose units and dates a step's tables are read."""
    words = [value for key, value in table.items() if isinstance(value, str) and key != USE]
    named = [table.get("problem"), *(study.steps[word].problem for word in words if word in study.steps)]
    return next((name for name in named if isinstance(name, str) and name in study.problems), MAIN)


def _problem(table: dict[str, Any], reader: Reader, where: str) -> pt.Problem:
    """The model comes first, since tables are read in its units."""
    if USE in table:
        if not isinstance(made := reader.value(table, Any, "", where), pt.Problem):
            raise InputError(f"{where}.use must give a problem, not {made!r:.60}")
        reader.inputs.note_model(made.model)
        return made
    rest = {key: value for key, value in table.items() if key != "model"}
    if "model" not in table:
        raise InputError(f'{where} needs a model, such as model = "npzd"; `planktune models` lists them')
    model = reader.value(table["model"], Model, "model", f"{where}.model")
    if not isinstance(model, Model):
        raise InputError(f"{where}.model must be a model, not {model!r:.60}")
    reader.context = _context(model, table)
    return reader.call(pt.Problem, rest, where, model=model)


def _context(model: Model, table: dict[str, Any]) -> dict[str, Any]:
    return {"model": model, "origin": table.get("origin"), "time_unit": model.card.time_unit}


def _table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a table, as under a line [{where}], not {value!r:.60}")
    return value


def _hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()


class _Definitions:
    """The values under [define], for which {use = "NAME"} stands. Further keys change a table."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values, self.count = values, 0
        for name in values.keys() & public().keys():
            raise InputError(f"define.{name}: that is a name of planktune's own; choose another")

    def put_in(self, value: Any) -> Any:
        self.count += 1 + range_length(value)
        if self.count > MOST_VALUES:
            raise InputError(f"a study may hold at most {MOST_VALUES:,} values")
        if isinstance(value, list):
            return [self.put_in(each) for each in value]
        if not isinstance(value, dict):
            return value
        table = {key: self.put_in(each) for key, each in value.items()}
        if not isinstance(name := table.get(USE), str) or name not in self.values:
            return table
        del table[USE]
        defined = self.put_in(self.values[name])
        return _table(defined, f"define.{name}") | table if table else defined
