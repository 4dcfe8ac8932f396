from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.models.kernels._bridge import Table

STRIDE: int
NODE: np.dtype[np.void]
BLEND: np.dtype[np.void]

class ColumnSetup:
    def __init__(
        self, routines: Sequence[int], table: Table, arrays: dict[str, Any], integers: dict[str, int]
    ) -> None: ...
    def run(
        self, arrays: Sequence[Floats | None], tangents: Sequence[Floats | None] = (), recorded: bool = False
    ) -> ColumnRun: ...

class ColumnRun:
    failure: tuple[int, int, float] | None
    def pull_back(self, derivatives: Sequence[Floats | None]) -> None: ...

class OceanSteps:
    def __init__(
        self,
        address_of: Callable[[str], int],
        table: Table,
        arrays: dict[str, Any],
        dt: float,
        integers: dict[str, int],
    ) -> None: ...
    def advance(self, p: Floats, x: Floats, first: int, count: int, tape: Floats | None = None) -> None: ...
    def advance_adjoint(self, p: Floats, weights: Floats, first: int, tape: Floats, whole: bool) -> None: ...
    def evaluate(self, routine: int, p: Floats, x: Floats, step: int, y: Floats) -> None: ...
    def observe_back(self, p: Floats, x: Floats, step: int, weights: Floats) -> None: ...
