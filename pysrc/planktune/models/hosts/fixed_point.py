"""Solves many problems x = f(x) side by side, by Anderson's acceleration (Walker and Ni 2011)."""

from collections.abc import Callable

import numpy as np

from planktune.core.arrays import Floats, Mask

MOST_ITERATIONS = 200
MEMORY = 30
SHARES = 0.1, 3.0  # of f(x), between which the extrapolation leaves each entry of a nonlinear problem


def fixed_point(
    function: Callable[[Floats, Mask], Floats],
    start: Floats,
    size: Callable[[Floats, Floats], Floats],
    tolerance: float,
    near: float = np.inf,
    keeps_totals: bool = False,
) -> tuple[Floats, Floats]:
    """The solutions (..., entries), and the distance (...) that is left, relative to `size`; NaN where f gave NaN.

    `function` also gets which problems are still open, and `size` gets f(x) and x. The distance is the larger of the
    residual f(x) - x and the way to the estimated solution, since a slow approach has a small residual. A nonlinear
    problem is iterated plainly until its residual is below `near`, lest it leap to a point that it would never reach.
    With `keeps_totals`, any sum of entries that f conserves keeps its value.
    """
    x = np.array(start)
    distance = np.full(start.shape[:-1], np.inf)
    was_near = np.zeros(distance.shape, bool)
    # Both hold f(x) and the residual: their last values, and their differences from one iteration to the next.
    previous = np.zeros((2, *x.shape))
    history = np.zeros((2, *x.shape, min(MEMORY, x.shape[-1])))
    for iteration in range(MOST_ITERATIONS):
        is_open = distance > tolerance
        if not is_open.any():
            break
        image = function(x, is_open)
        distance[is_open & ~np.isfinite(image).all(axis=-1)] = np.nan
        is_open &= ~np.isnan(distance)
        scale = size(np.where(is_open[..., None], image, x), x)[is_open]
        image = image[is_open]
        residual = image - x[is_open]
        drift = np.abs(residual / scale).max(axis=-1)

        is_near = drift < near
        current = np.stack([image, residual])
        differences = history[:, is_open]
        differences[..., iteration % differences.shape[-1]] = current - previous[:, is_open]
        differences *= (is_near & was_near[is_open])[:, None, None]
        history[:, is_open] = differences
        previous[:, is_open] = current
        was_near[is_open] = is_near

        estimate = _extrapolated(image, residual, differences[..., : iteration + 1], scale)
        if near < np.inf:
            limited = _limited(estimate, image, x[is_open])
            if keeps_totals:
                limited = _limited(_shortened(estimate, limited, image, scale), image, x[is_open])
            # A limit that holds the estimate back says nothing of how far away the solution is.
            way = (estimate if keeps_totals else limited) - x[is_open]
            estimate = limited
        else:
            way = estimate - x[is_open]
        distance[is_open] = np.maximum(drift, np.abs(way / scale).max(axis=-1))
        x[is_open] = estimate
    return x, distance


def _extrapolated(image: Floats, residual: Floats, differences: Floats, scale: Floats) -> Floats:
    """f(x) - ΔF γ, where γ minimises |residual - ΔR γ|, for the past differences ΔF of f and ΔR of the residual."""
    of_images, of_residuals = differences
    of_residuals = of_residuals / scale[..., None]
    lengths = np.linalg.norm(of_residuals, axis=-2, keepdims=True) + np.finfo(float).tiny
    weights = np.linalg.pinv(of_residuals / lengths, rtol=1e-11) @ (residual / scale)[..., None]
    return image - ((of_images / lengths) @ weights)[..., 0]


def _limited(estimate: Floats, image: Floats, x: Floats) -> Floats:
    """The estimate, with each entry held near that of f(x)."""
    share = np.clip(np.divide(estimate, image, out=np.ones_like(estimate), where=np.abs(image) > 1e-200), *SHARES)
    # Zero is a fixed point of a population, but one that is growing moves away from it.
    is_growing = np.abs(image) > np.abs(x)
    return image * np.where(is_growing & (share < 0.5), 1.0, share)


def _shortened(estimate: Floats, limited: Floats, image: Floats, scale: Floats) -> Floats:
    """The point on the line from f(x) to the estimate at which the first entry that matters meets its limit."""
    matters = (np.abs(image) > scale / 2) & (np.abs(limited - estimate) > 1e-14 * scale)
    allowed = np.divide(limited - image, estimate - image, out=np.ones_like(image), where=matters & (estimate != image))
    return image + np.clip(allowed.min(axis=-1, keepdims=True), 0, 1) * (estimate - image)
