"""`pt.report`."""

import datetime
import os
import re
from collections.abc import Mapping, Sequence, ValuesView
from pathlib import Path
from typing import Any

import planktune
from planktune.core.exceptions import InputError
from planktune.core.result import Result
from planktune.output.reporting import methods
from planktune.output.reporting.folder import Folder
from planktune.output.reporting.markup import render
from planktune.output.reporting.sections import MOST_ROWS, TOPICS, Section, Topic, place, section
from planktune.output.reporting.tables import TONES, Table, as_csv, shown
from planktune.problem.problem import Problem


def report(
    results: Result | Sequence[Result] | Mapping[str, Result],
    path: str | os.PathLike[str] = "report.html",
    *,
    problem: Problem | None = None,
    others: Mapping[str, Problem] | None = None,
    title: str | None = None,
    about: str = "",
) -> Path:
    """Write one HTML page that works offline, with `figures/` (SVG) and `tables/` (CSV) beside it.

    Parameters
    ----------
    results : Result, or a list or dict of them
        The keys of a dict label its results.
    path : str or path
        Of the page. It ends in .html.
    problem : Problem, optional
        Described under the methods. It is needed only for results that were loaded, or that belong to several problems.
    others : dict of Problem by label, optional
        The problems of results that belong to another than `problem`.
    title : str, optional
        By default it names the model.
    about : str
        A paragraph below the title.

    Returns
    -------
    pathlib.Path
        Of the page.

    Examples
    --------
    >>> pt.report([best, pt.identify(problem, best)], "report/report.html")
    """
    labelled = _labelled(results)
    path = Path(path)
    if not isinstance(problem, Problem | None):
        raise InputError(f"`problem` must be a pt.Problem, not {problem!r:.60}")
    others = others or {}
    if not isinstance(others, Mapping) or not all(isinstance(other, Problem) for other in others.values()):
        raise InputError(f"`others` must be a dict of pt.Problem by label, not {others!r:.60}")
    if path.suffix.lower() not in (".html", ".htm"):
        advised = path.with_suffix(".html") if path.suffix else path / "report.html"
        raise InputError(f"the path of a report must end in .html, as in {advised}")
    problem = problem or _shared_problem([result for _, result in labelled])
    title = title or (f"The {problem.card.name} model and its data" if problem else "Results")
    try:
        folder = Folder(path)
        folder.write(_page(labelled, problem, others, title, about, folder))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error}") from None
    return path


def _labelled(results: Any) -> list[tuple[str, Result]]:
    """In the order of the page. Without keys, a result is labelled by its class."""
    given = _checked_results(results)
    labels = [str(key) for key in results] if isinstance(results, Mapping) else _labels_by_class(given)
    return sorted(zip(labels, given, strict=True), key=lambda pair: place(pair[1]))


def _checked_results(results: Any) -> list[Result]:
    if isinstance(results, Mapping):
        results = results.values()
    is_collection = isinstance(results, Sequence | ValuesView) and not isinstance(results, str)
    given = list(results) if is_collection else [results]
    if not given:
        raise InputError("a report needs at least one result")
    for result in given:
        if not isinstance(result, Result):
            hint = "; open a stored one with pt.load" if isinstance(result, str | os.PathLike) else ""
            raise InputError(f"a report takes results, such as that of pt.fit, not a {type(result).__name__}{hint}")
    return given


def _labels_by_class(results: list[Result]) -> list[str]:
    """Such as "Cross validation". Several of one class are numbered."""
    kinds = [re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(result).__name__).capitalize() for result in results]
    labels = []
    for position, kind in enumerate(kinds, 1):
        number = kinds[:position].count(kind)
        labels.append(f"{kind} {number}" if kinds.count(kind) > 1 else kind)
    return labels


def _shared_problem(results: list[Result]) -> Problem | None:
    """The problem that the results hold, unless they differ on it."""
    problems = [getattr(result, "problem", None) for result in results]  # one that was loaded has none
    held = {repr(problem): problem for problem in problems if isinstance(problem, Problem)}
    return held.popitem()[1] if len(held) == 1 else None


def _page(
    labelled: list[tuple[str, Result]],
    problem: Problem | None,
    others: Mapping[str, Problem],
    title: str,
    about: str,
    folder: Folder,
) -> str:
    topics: dict[Topic, list[Section]] = {topic: [] for topic in TOPICS}
    for count, (label, result) in enumerate(labelled, 1):
        topic = TOPICS[place(result).topic]
        topics[topic].append(section(result, label, f"result-{count}", folder))
    problem_tables = _problem_tables(problem, folder) if problem else []
    paragraphs, references = methods.methods(problem, [result for _, result in labelled], others)
    return render(
        "report.html",
        title=title,
        about=about,
        facts=methods.facts(problem) if problem else [],
        topics=topics,
        sections=[part for parts in topics.values() for part in parts],
        problem_tables=problem_tables,
        problem_notes=methods.problem_notes(problem) if problem else [],
        paragraphs=paragraphs,
        references=references,
        tones=TONES,
        checksums=folder.checksums(),
        version=planktune.__version__,
        date=datetime.date.today(),
    )


def _problem_tables(problem: Problem, folder: Folder) -> list[Table]:
    """Their files are added to `folder`."""
    tables = []
    for name, frame in methods.problem_tables(problem).items():
        if not frame.empty:
            file = folder.add("tables", f"problem {name}", ".csv", as_csv(frame))
            tables.append(shown(name, frame, MOST_ROWS, file))
    return tables
