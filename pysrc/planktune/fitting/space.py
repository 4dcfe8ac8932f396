"""The coordinates that optimisers work in."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.transforms import LogOrAsinh
from planktune.problem.free import FreeParameters

REACH = 10.0  # where a bound is missing, searches go this many times a parameter's size from its start


class Space(LogOrAsinh):
    """Coordinates in which a step of 0.1 is about 10%, and bounds are still a box."""

    def __init__(self, free: FreeParameters, start: Floats) -> None:
        super().__init__(free.lower, free.upper, size=np.maximum(np.abs(start), free.typical))
        self.free = free

    def search_box(self) -> tuple[Floats, Floats]:
        """The bounds, with a finite stand-in for each that is missing."""
        start = self.free.start
        reach = REACH * self.size
        lower_stand_in = self.inward(np.where(self.positive, start, start - reach))
        upper_stand_in = self.inward(start + reach)
        lower = np.where(np.isfinite(self.lower), self.lower, lower_stand_in)
        upper = np.where(np.isfinite(self.upper), self.upper, upper_stand_in)
        return lower, upper

    def box_around(self, start: Floats) -> tuple[Floats, Floats]:
        """The search box, widened to hold a start that is in natural units."""
        lower, upper = self.search_box()
        point = self.inward(start)
        return np.minimum(lower, point), np.maximum(upper, point)

    def spread(self, count: int, random: np.random.Generator) -> Floats:
        """A Latin hypercube of `count` points over the search box."""
        lower, upper = self.search_box()
        strata = random.permuted(np.tile(np.arange(count), (len(lower), 1)), axis=1).T
        return lower + (upper - lower) * (strata + random.random(strata.shape)) / count
