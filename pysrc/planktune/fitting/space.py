"""The coordinates that optimisers work in."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.problem.free import FreeParameters

REACH = 10.0  # where a bound is missing, searches go this many times a parameter's size from its start


class Space:
    """Coordinates in which a step of 0.1 is about 10%, and bounds are still a box.

    They are ln x for parameters that are bounded away from 0, and asinh(x / size) for the rest, which is neither flat
    nor infinite anywhere.
    """

    def __init__(self, free: FreeParameters, start: Floats) -> None:
        self.free = free
        self.positive = free.lower > 0
        self.logarithmic = bool(self.positive.all())  # the usual case, which has short cuts
        self.size = np.maximum(np.abs(start), free.typical)
        self.lower, self.upper = self.inward(free.lower), self.inward(free.upper)

    def inward(self, x: Floats) -> Floats:
        if self.logarithmic:
            return np.log(x)
        return np.where(self.positive, np.log(np.where(self.positive, x, 1.0)), np.arcsinh(x / self.size))

    def outward(self, u: Floats) -> Floats:
        """Natural units; exactly on a bound where `u` is."""
        limited = np.minimum(np.maximum(u, -700.0), 700.0)
        x = np.exp(limited)
        if not self.logarithmic:
            x = np.where(self.positive, x, self.size * np.sinh(limited))
        x = np.minimum(np.maximum(x, self.free.lower), self.free.upper)
        np.copyto(x, self.free.upper, where=u >= self.upper)
        np.copyto(x, self.free.lower, where=u <= self.lower)
        return x

    def clip(self, u: Floats) -> Floats:
        """The nearest point within the bounds."""
        return np.minimum(np.maximum(u, self.lower), self.upper)

    def stretch(self, x: Floats) -> Floats:
        """dx/du."""
        return x if self.logarithmic else np.where(self.positive, x, np.hypot(x, self.size))

    def search_box(self) -> tuple[Floats, Floats]:
        """The bounds, with a finite stand-in for each that is missing."""
        start, reach = self.free.start, REACH * self.size
        return (
            np.where(np.isfinite(self.lower), self.lower, self.inward(np.where(self.positive, start, start - reach))),
            np.where(np.isfinite(self.upper), self.upper, self.inward(start + reach)),
        )

    def spread(self, count: int, random: np.random.Generator) -> Floats:
        """A Latin hypercube of `count` points over the search box."""
        lower, upper = self.search_box()
        strata = random.permuted(np.tile(np.arange(count), (len(lower), 1)), axis=1).T
        return lower + (upper - lower) * (strata + random.random(strata.shape)) / count
