"""The reader on whole cards, against gfortran."""

import numpy as np
import pytest

from cases import ROOT
from planktune.models.card import read_card
from planktune.models.compiled.probe import Probe, sample_points
from planktune.models.compiled.source import read_source
from planktune.models.compiled.toolchain import workshop
from planktune.models.compiler.fortran import read_fortran

CARDS = sorted(path for folder in ("fortran", "examples", "tests") for path in (ROOT / folder).rglob("model.toml"))


@pytest.mark.parametrize("path", CARDS, ids=lambda path: path.parent.name)
def test_every_card_of_the_project_is_read_as_gfortran_reads_it(path):
    card = read_card(path)
    source = read_source(path.parent / card.source)
    equations = read_fortran(card, source)
    points = sample_points(card, 8, reach=0.3)
    files = {"rates.f90": source.text}
    with workshop(files) as folder:
        expected = Probe(card, files, folder).at(points)[0]
    results = [*equations.rates, *equations.observables, *equations.initial][: expected.shape[1]]
    for point, row in zip(points, expected, strict=True):
        t, x, p, f = np.split(point, np.cumsum([1, len(card.states), len(card.parameters) or 1]))
        assert equations.graph.evaluate(results, t=t, x=x, p=p, f=f) == pytest.approx(row, rel=1e-12, nan_ok=True)
