"""Points at which a card's routines are tried, apart from any run."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.models.card import Card


def sample_points(card: Card, count: int, reach: float = 1.0, settled: bool = False) -> Floats:
    """Rows of time and inputs, from near the card's values to `reach` times as far as a run may go.

    None is 0, where models have kinks. If `settled`, parameters and forcing keep the card's values.
    """
    random = np.random.default_rng(0)
    spread = reach * np.linspace(0.02, 1, count)

    def around(value: float, factor: float) -> Floats:
        return value * factor ** (spread * random.uniform(-1, 1, count))

    def parameter(value: float, bounds: tuple[float, float] | None) -> Floats:
        if settled:
            return np.full(count, value)
        if bounds is None or not np.isfinite(bounds).all():
            return around(value or 0.1, 3)
        return value + spread * (random.uniform(*bounds, count) - value)

    def forcing(value: float | None) -> Floats:
        if value is None:  # nothing is known of its size: a share, a temperature in either unit, or light
            sizes = [0.03, 0.4, 10.0, 100.0, 290.0] if reach == 1 else [1.0]
            return around(1.0, 2) * random.choice(sizes, count)
        return np.full(count, value) if settled else around(value or 1.0, 10)

    times = 2000**spread * random.uniform(0, 0.5, count)
    states = [around(state.initial.start or state.scale, 300) for state in card.states.values()]
    parameters = [parameter(declared.start or 0.0, declared.bounds) for declared in card.parameters.values()]
    drivers = [forcing(driver.value) for driver in card.forcing.values()]
    placeholder = [np.ones(count)]  # a card without parameters or forcing still has one column for them
    return np.column_stack([times, *states, *(parameters or placeholder), *(drivers or placeholder)])
