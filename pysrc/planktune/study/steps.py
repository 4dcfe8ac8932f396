"""A step of a study: a public function, its arguments, and the earlier results that it is given."""

import copy
import dataclasses
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import planktune as pt
from planktune.core.exceptions import InputError, ModelFailure, PlanktuneError, unknown, whole_number
from planktune.core.files import digest
from planktune.core.options import check_options
from planktune.core.result import Result
from planktune.output.value import Value
from planktune.problem.evaluator import Failures
from planktune.problem.penalty import POSTERIOR
from planktune.study.inputs import CODE
from planktune.study.signatures import Argument, alternatives, contents, kinds, public, signature
from planktune.study.values import BY_NAME, USE, WRONG_KIND, ProblemNamed, Reader, StepNamed, key_path, require

MAIN = "main"  # the name of [problem]
NAME = re.compile(r"\w[\w -]{0,59}(?<! )")  # it names a file and a NetCDF group


@dataclass
class Step:
    name: str
    use: str
    function: Callable[..., Any]
    arguments: dict[str, Any]  # problems and results stand in it by name
    problem: str  # the one that it is about
    key: str = ""  # a hash of all that its result depends on
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)
    read_later: set[str] = dataclasses.field(default_factory=set)  # the inputs that are read while it runs
    runs_python: bool = False  # the user's, which may read any file
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)  # of the functions that it rests on
    stand_ins: dict[str, str] = dataclasses.field(default_factory=dict)  # by problem, the step that gives its model

    @property
    def gives(self) -> type[Result]:
        return next(iter(kinds(signature(self.function).returns, Result)), Value)

    def named(self, kind: type[ProblemNamed | StepNamed]) -> list[str]:
        """The problems or steps that it is given."""
        return list(dict.fromkeys(leaf.name for leaf in _leaves(self.arguments) if isinstance(leaf, kind)))

    @property
    def needs(self) -> list[str]:
        """The steps without which it cannot run."""
        return [*self.named(StepNamed), *self.stand_ins.values()]

    def take_models(self, stand_ins: Mapping[str, str], earlier: Mapping[str, "Step"]) -> None:
        """Of the problems whose models are steps' results, keep those that this step is about."""
        problems = (*self.named(ProblemNamed), self.problem)
        self.stand_ins = {problem: stand_ins[problem] for problem in problems if problem in stand_ins}
        for problem, name in self.stand_ins.items():
            start = f"{key_path('steps', self.name)}: the model of the problem {problem} is the step {name}"
            if name not in earlier:
                raise InputError(f"{start}, which must come before it")
            if not hasattr(gives := earlier[name].gives, "problem_for"):
                raise InputError(f"{start}, but a {gives.__name__} cannot stand in for a model")

    def with_models(self, problems: Mapping[str, pt.Problem], results: Mapping[str, Any]) -> dict[str, pt.Problem]:
        """The problems as this step gets them."""
        return {**problems, **{key: results[name].problem_for(problems[key]) for key, name in self.stand_ins.items()}}

    def changed_input(self) -> str | None:
        """A file that it reads, and that no longer is as its key says."""
        changed = (path for path in self.read_later if not os.path.isfile(path) or digest(path) != self.inputs[path])
        return min(changed, default=None)

    def run(self, problems: Mapping[str, pt.Problem], results: Mapping[str, Result]) -> Result:
        outcome = self.function(**self._filled(problems, results))
        if isinstance(outcome, Result):
            return outcome
        return Value.of(outcome, self.use, (inspect.getdoc(self.function) or "").partition("\n\n")[0])

    def check(self, problems: Mapping[str, pt.Problem]) -> None:
        """Check the options that its function declares. The start stands for earlier results."""
        arguments = self._filled(problems, {name: {} for name in self.named(StepNamed)})
        try:
            check_options(self.function, **arguments)
        except ModelFailure:
            pass  # at the problem's start, where the step need not run the model
        except InputError as error:
            raise InputError(f"steps.{self.name}: {error}") from None
        except (PlanktuneError, *WRONG_KIND) as error:
            raise InputError(f"steps.{self.name}: {self.use} cannot take these arguments ({error})") from error

    def _filled(self, problems: Mapping[str, pt.Problem], results: Mapping[str, Any]) -> dict[str, Any]:
        """Its arguments, with problems and results in place of their names."""
        # Each step has fresh problems, so that it does not matter which steps ran in this process before it.
        fresh = {name: copy.copy(problems[name]) for name in self.named(ProblemNamed)}
        for problem in fresh.values():
            problem.failures = Failures()

        def filled(value: Any) -> Any:
            if isinstance(value, ProblemNamed | StepNamed):
                return (fresh if isinstance(value, ProblemNamed) else results)[value.name]
            if type(value) is dict:
                return {key: filled(item) for key, item in value.items()}
            return type(value)(map(filled, value)) if type(value) in (list, tuple) else value

        arguments = filled(self.arguments)
        if isinstance(arguments.get("x"), pt.Fit):
            arguments["x"] = arguments["x"].values
        return arguments


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (dict, list, tuple):
        for item in value.values() if type(value) is dict else value:
            yield from _leaves(item)
    else:
        yield value


@functools.cache
def methods() -> list[str]:
    """The public functions that can be steps: those that give a result, or take a problem."""
    return [
        name
        for name, function in public().items()
        if not isinstance(function, type) and not kinds(signature(function).returns, pt.Problem)
        if kinds(signature(function).returns, Result)
        or any(kinds(argument.hint, pt.Problem) for argument in signature(function).arguments.values())
    ]


def read_step(name: str, table: Mapping[str, Any], reader: Reader, seed: int) -> Step:
    """What the table leaves out is filled in: the problem, the latest results on that problem, and the seed."""
    where = key_path("steps", name)
    use = str(table.get(USE, name)).removeprefix("pt.")
    if not NAME.fullmatch(name) or name.casefold() in map(str.casefold, reader.steps):
        raise InputError(f"{where}: a step needs a name of its own, of up to 60 letters, digits, spaces, _ and -")
    use = use if use in methods() else next((method for method in methods() if method.endswith(f".{use}")), use)
    if use not in methods() and not CODE.fullmatch(use):
        hint = "" if USE in table else ' A step of another name says what it does, as in use = "fit".'
        raise InputError(f"{unknown('method', use, methods(), where)}.{hint}")
    function = reader.callee(use, "", where)
    known = dict(signature(function).arguments)
    given = {key: value for key, value in table.items() if key != USE}
    chosen = reader.value(given.pop("problem"), pt.Problem, "", f"{where}.problem") if "problem" in given else None
    step = Step(name, use, function, reader.arguments(function, given, where), MAIN)
    if isinstance(chosen, ProblemNamed):
        step.problem = chosen.name
    elif chosen is not None:
        raise InputError(f'{where}.problem must name a problem, as "other" names [problems.other]')
    elif earlier := step.named(StepNamed):
        step.problem = reader.steps[earlier[0]].problem

    for key, argument in known.items():
        if key in step.arguments:
            _check_kind(step.arguments[key], argument, reader.steps, key_path(where, key))
        elif key == "seed":
            step.arguments[key] = seed
        elif (implied := _passed_on(key, argument, step, reader)) is not None:
            step.arguments[key] = implied
        elif argument.required and (wanted := _wanted(key, argument, step)):
            raise InputError(
                f"{where}: {use} needs {key}, so a step that gives a {' or '.join(k.__name__ for k in wanted)} of "
                f"the problem {step.problem!r} must come before it"
            )
    if step.arguments.get("seed") is not None and not CODE.fullmatch(use):
        step.arguments["seed"] = checked_seed(step.arguments["seed"], f"{where}.seed")
    require(function, step.arguments, where)
    return step


def checked_seed(seed: Any, where: str) -> int:
    return whole_number(seed, where, 0, 2**53)


def _wanted(key: str, argument: Argument, step: Step) -> tuple[type, ...]:
    """The kinds of result that an argument is given without being asked. A fit does not start from an earlier one."""
    annotated = kinds(argument.hint, Result)
    if not annotated and Any in alternatives(argument.hint) and key in BY_NAME:
        annotated = [getattr(pt, BY_NAME[key])]
    return tuple(kind for kind in annotated if argument.required or kind is not step.gives)


def _passed_on(key: str, argument: Argument, step: Step, reader: Reader) -> Any:
    if key == "problem" or (argument.required and kinds(argument.hint, pt.Problem)):
        return ProblemNamed(step.problem)
    wanted = _wanted(key, argument, step)
    for earlier in reversed(list(reader.steps.values())):
        if earlier.problem == step.problem and issubclass(earlier.gives, wanted):
            return StepNamed(earlier.name)
    several = kinds(argument.hint, Iterable)
    if argument.required and several and (key in ("models", "problems") or kinds(contents(several), pt.Problem)):
        return reader.arguments(step.function, {key: list(reader.problems)}, key)[key]
    return None


def _check_kind(value: Any, argument: Argument, steps: Mapping[str, Step], where: str) -> None:
    wanted = tuple(kinds(argument.hint, Result))
    if isinstance(value, StepNamed) and wanted and not issubclass(gives := steps[value.name].gives, wanted):
        raise InputError(f"{where} must be a {wanted[0].__name__}, but the step {value.name} gives a {gives.__name__}")


def reunite(result: Result, problem: pt.Problem) -> Result:
    """A stored result, with the problem that it held when it was computed."""
    if isinstance(result, pt.Fit):
        result.problem = result.as_minimised(problem)
    elif isinstance(result, pt.Posterior):
        result.problem = problem.for_estimate(POSTERIOR)
    elif hasattr(result, "problem_for"):
        with suppress(InputError):  # one that was made from a table need not suit the problem
            vars(result)["problem"] = result.problem_for(problem)
    elif "problem" in getattr(result, "__dataclass_fields__", ()):
        vars(result).setdefault("problem", problem)
    return result
