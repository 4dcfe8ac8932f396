"""`pt.ExternalModel`: a program that reads parameters from files, and writes its results to others."""

import shlex
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError, ModelFailure, unknown, whole_number
from planktune.core.executor import check_stop, map_units
from planktune.core.parameter import Parameter
from planktune.data.columns import label
from planktune.data.names import match
from planktune.models.blackbox import opaque, process
from planktune.models.blackbox.external.editing import InputFile
from planktune.models.blackbox.external.folder import Setup
from planktune.models.blackbox.external.inputs import assign
from planktune.models.blackbox.external.outputs import Layout
from planktune.models.blackbox.external.series import NoDepth
from planktune.models.blackbox.linked import LinkedModel
from planktune.models.blackbox.process import Where
from planktune.models.card import Card
from planktune.models.interface import Plan, Prepared
from planktune.models.model import Dependencies, Model


class Request(NamedTuple):
    """The outputs that are wanted of one run, an entry each. `until` and `depth` are NaN where there is none."""

    variable: Indices
    time: Floats
    until: Floats
    depth: Floats


class _Source(NamedTuple):
    """Where a variable comes from."""

    name: str
    file: Path
    name_in_file: str


class ExternalModel(Model):
    """A program that reads its parameters from files. Each run has a fresh folder.

    Parameters
    ----------
    command
        The program and its arguments, as a list; there is no shell.
    parameters
        By name. One without a start takes the value that the input file has.
    inputs
        The files that take the parameters: YAML (.yaml), templates with `{{name}}` (.tpl, which is dropped from the
        name), or else namelists. Only the text of the chosen numbers changes.
    outputs
        For each file that the program writes, its variables: a list, or a dict from your names to its own.
    places
        Where a parameter goes, if not to the entry of its own name: the end of a path such as "group/name(2)", FABM's
        name such as "phy/rmax", or a list of those.
    files
        Files and folders that are copied into the folder of each run. "." is all that the current folder holds.
    setup
        A folder whose contents are copied too, and in which `inputs` are looked for. A dict gives each experiment,
        such as a station, a folder of its own.
    same_run
        Whether experiments that nothing tells apart are replicates of one run. Otherwise they are refused.
    time
        The column or variable of the outputs that holds the times.
    columns
        The names of the columns of a text output that has no row of names.
    skip
        The number of lines to pass over at the top of a text output.
    depth
        The variable of a NetCDF output that holds the depths or heights of its levels.
    select
        An index for each other dimension of a NetCDF output.
    origin
        The date of time 0, for outputs whose times count from a date.
    stamps
        Whether the times of means without bounds stand at the "start", "middle" or "end" of their intervals.
    time_limit
        The seconds after which a run has failed.
    precision
        The relative error of the outputs. By default it is measured.
    time_unit
        The model's unit of time.
    """

    linked = LinkedModel

    def __init__(
        self,
        command: Where | Sequence[Where],
        parameters: Mapping[str, Parameter | float],
        inputs: Where | Sequence[Where],
        outputs: Mapping[str, Sequence[str] | Mapping[str, str]],
        *,
        places: Mapping[str, str | Sequence[str]] | None = None,
        files: Where | Iterable[Where] = (),
        setup: Where | Mapping[str, Where] | None = None,
        same_run: bool = False,
        time: str = "time",
        columns: Sequence[str] | None = None,
        skip: int = 0,
        depth: str | None = None,
        select: Mapping[str, int] | None = None,
        origin: Any = None,
        stamps: str | None = None,
        time_limit: float = 3600.0,
        precision: float | None = None,
        time_unit: str = "day",
    ) -> None:
        self.command = process.checked_command(command)
        self.time_limit = process.checked_limit(time_limit)
        self.precision = opaque.checked_precision(precision)
        skip = whole_number(skip, "skip", 0, 10**6)
        self.layout = Layout(time, columns, skip, depth, select or {}, origin, time_unit, stamps)
        self.sources = _sources(outputs)
        self.same_run = same_run
        folders: Mapping[str, Where | None] = setup if isinstance(setup, Mapping) else {"": setup}
        if not folders:
            raise InputError("`setup` names no folder")
        shared = process.existing(files)
        written = [source.file for source in self.sources]
        self.setups = {
            label(name): Setup.read(folder, shared, process.listed(inputs), written) for name, folder in folders.items()
        }
        self.own_experiments = [name for name in self.setups if name]
        starts = self._assign(parameters, places or {})
        variables = opaque.observables(source.name for source in self.sources)
        self.card = Card(Path(self.command[0]).name, opaque.declared(parameters, starts), {}, {}, variables, time_unit)

    @property
    def files(self) -> list[Path]:
        """All that runs are given copies of."""
        return list(dict.fromkeys(path for setup in self.setups.values() for path in setup.files))

    @property
    def inputs(self) -> list[InputFile]:
        """The files that take parameters, of all setups."""
        return [file for setup in self.setups.values() for file in setup.inputs]

    @property
    def dependencies(self) -> Dependencies:
        return Dependencies(command=self.command, files=self.files, templates=[file.path for file in self.inputs])

    def _assign(
        self, parameters: Mapping[str, Parameter | float], places: Mapping[str, str | Sequence[str]]
    ) -> dict[str, float]:
        """Give the parameters their places in every setup. Returns the starts that the files give."""
        if strays := set(places) - set(parameters):
            raise unknown("parameter", min(strays), parameters, "places")
        values: dict[str, set[float]] = {name: set() for name in parameters}
        for station, setup in self.setups.items():
            try:
                in_files = assign(setup.inputs, {name: places.get(name, name) for name in parameters})
            except InputError as error:
                raise InputError(f"in the setup of {station}: {error}" if station else str(error)) from None
            for name, numbers in in_files.items():
                values[name].update(numbers)
        for name, parameter in parameters.items() if isinstance(parameters, Mapping) else ():
            if isinstance(parameter, Parameter) and parameter.start is None and len(values[name]) != 1:
                stated = " and ".join(map(repr, sorted(values[name]))) or "no value"
                raise InputError(f"{name} needs a start, as in pt.Parameter(0.5), since the files have {stated} for it")
        return {name: min(numbers) for name, numbers in values.items() if numbers}

    def check_alike(self, experiments: Sequence[str]) -> None:
        if not (self.same_run or self.own_experiments):
            process.refuse_same_run(experiments, "a folder each, as in setup={NAME: FOLDER}, or values of their own")

    def prepare(self, plan: Plan) -> Prepared:
        return _Runs(self, plan)

    def station_of(self, experiment: str) -> str:
        """The key of an experiment's setup."""
        if not self.own_experiments:
            return ""
        if not experiment:
            raise InputError("each station has a setup of its own, so the observations need an `experiment` column")
        if (station := match(experiment, self.setups)) is None:
            raise unknown("setup for the experiment", experiment, self.setups)
        return station

    def run_once(self, values: Floats, request: Request, station: str = "") -> Floats:
        """The wanted outputs of one run, or ModelFailure."""
        with tempfile.TemporaryDirectory(prefix="planktune-") as name, tempfile.TemporaryFile() as log:
            folder = Path(name)
            self.setups[station].write(folder, dict(zip(self.card.parameters, values, strict=True)))
            status = self._execute(folder, log)
            try:
                if status == 0:
                    return self._read(folder, request)
                what = process.overdue(self.time_limit) if status is None else process.ending(status)
            except ModelFailure as error:
                what = f"exited with status 0, but {error}"
            raise ModelFailure(f"{shlex.join(self.command)} {what}{process.last_words(log)}")

    def _execute(self, folder: Path, log: IO[bytes]) -> int | None:
        """The exit status; None if the time ran out."""
        child = process.start(self.command, folder, log, {})
        deadline = time.monotonic() + self.time_limit
        waiter = threading.Thread(target=child.wait, daemon=True)  # `wait` with a time-out only polls
        try:
            waiter.start()
            while waiter.is_alive() and (left := deadline - time.monotonic()) > 0:
                check_stop()
                waiter.join(min(left, process.PATIENCE))
            return child.returncode
        finally:
            process.stop(child)

    def _read(self, folder: Path, request: Request) -> Floats:
        values = np.empty(len(request.time))
        wanted = {index: self.sources[index] for index in np.unique(request.variable)}
        for file in dict.fromkeys(source.file for source in wanted.values()):
            indices = [index for index, source in wanted.items() if source.file == file]
            if not (folder / file).is_file():
                raise ModelFailure(f"wrote no {file}")
            try:
                in_file = self.layout.read(folder / file, [wanted[index].name_in_file for index in indices])
                for index, series in zip(indices, in_file, strict=True):
                    rows = request.variable == index
                    values[rows] = series.at(request.time[rows], request.until[rows], request.depth[rows])
            except NoDepth as error:
                raise InputError(f"{wanted[index].name} in {file} cannot be read: {error}") from None
            except (ValueError, OSError, IndexError) as error:
                raise ModelFailure(f"{file} cannot be used: {str(error).rstrip('.'):.1000}") from None
        return values


def _sources(outputs: Mapping[str, Sequence[str] | Mapping[str, str]]) -> list[_Source]:
    if not isinstance(outputs, Mapping):
        raise InputError(f"outputs must be like {{'out.dat': ['N', 'P']}}, not {outputs!r:.60}")
    for file in map(Path, outputs):
        if file.is_absolute() or ".." in file.parts or not file.name:
            raise InputError(f"the output {file} must lie inside the run's own folder, so that runs share no file")
    return [
        _Source(name, Path(file), names[name] if isinstance(names, Mapping) else name)
        for file, names in outputs.items()
        for name in opaque.observables(names)
    ]


class _Runs(opaque.WholeRuns):
    slow = True
    takes_means = True

    def __init__(self, model: ExternalModel, plan: Plan) -> None:
        super().__init__(model.card, plan, model.precision, depths=model.layout.depth is not None)
        self.model = model
        self.stations = [model.station_of(experiment.name) for experiment in plan.experiments]

    def run_experiment(self, index: int, settings: Floats) -> tuple[Floats, opaque.Failures]:
        plan = self.plan
        at = self.outputs_of[index]
        until, depth = (np.full(len(at), np.nan) if given is None else given[at] for given in (plan.until, plan.place))
        wanted = Request(plan.variable[at], plan.time[at], until, depth), self.stations[index]

        def run(unit: tuple[Any, ...]) -> tuple[Floats, str]:
            try:
                return self.model.run_once(*unit), ""
            except ModelFailure as error:
                return np.full(len(at), np.nan), str(error)

        rows, inverse = np.unique(settings, axis=0, return_inverse=True)
        values, reasons = zip(*map_units(run, [(row, *wanted) for row in rows], label="Running"), strict=True)
        inverse = inverse.ravel()
        return np.array(values)[inverse], {member: reasons[row] for member, row in enumerate(inverse) if reasons[row]}
