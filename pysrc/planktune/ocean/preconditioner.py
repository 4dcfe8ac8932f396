"""An approximate inverse of the equilibrium's Jacobian, from the annual mean of its rates (Khatiwala 2008).

With the rates B of the mean year, a period changes a small departure by about (I - B)⁻¹ - I, whose inverse is B⁻¹ - I.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu, splu

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import ModelFailure
from planktune.ocean.circulation import invert_columns
from planktune.ocean.host import RATES, Host
from planktune.ocean.totals import Totals

LEAK = 1e-5  # yr⁻¹, far slower than any ocean. It makes the matrix regular, where a border would make it dense.
UNMIXED = 1e-3  # share of the identity in the implicit matrix, which convection leaves singular
COUPLED = 12_000  # unknowns up to which all states are factorised together
DROP = 1e-3  # of the incomplete factors
FLUSHING = 1.0  # yr⁻¹: stands for all transport, where a box is taken by itself
SEASONS = 4


class Preconditioner:
    """Each conserved total takes the place of one state. The totals then hold the slow modes, and depend little on the
    other states, so a large problem factorises the two groups apart. What is not conserved decays before it has gone
    far, so incomplete factors are enough for it.
    """

    def __init__(self, host: Host, totals: Totals, p: Floats, x: Floats) -> None:
        self.host = host
        self.totals = totals
        grid = host.grid
        circulation = host.circulation
        states = len(x)
        identity = sparse.eye_array(grid.size)
        self.basis = np.eye(states)
        self.basis[totals.pivots] = totals.weights
        self.inverse = np.linalg.inv(self.basis)

        # A_i (I + Δt R) - I = Δt A_i (R + D), where D = (I - A_i⁻¹)/Δt. This keeps the blocks of A_i off the flow.
        self.unmix = invert_columns(grid, (1 - UNMIXED) * circulation.mixing() + UNMIXED * identity).tocsr()
        self.unmix.data[np.abs(self.unmix.data) < 1e-14] = 0
        self.unmix.eliminate_zeros()
        transport = circulation.rates() + (identity - self.unmix) * circulation.steps - LEAK * identity
        sources = self._sources(p, x)
        matrix = sparse.csr_array(sparse.kron(sparse.eye_array(states), transport) + sources)

        others = np.setdiff1d(np.arange(states), totals.pivots)
        groups = [totals.pivots, others] if x.size > COUPLED else [np.arange(states)]
        boxes = _by_least_fill(host)
        self.groups = [(boxes[:, None] + grid.size * group).ravel() for group in groups if len(group)]
        self.coupling = matrix[self.groups[-1]][:, self.groups[0]] if len(self.groups) > 1 else None
        blocks = [matrix[group][:, group] for group in self.groups]
        try:
            if self.coupling is not None:
                blocks[0] -= _feedback(sources, self.groups[0], self.groups[1], len(others))
            self.factors = [_factorise(block, "NATURAL", bool(at)) for at, block in enumerate(blocks)]
        except (RuntimeError, np.linalg.LinAlgError) as error:
            raise ModelFailure(f"the Jacobian of the mean year cannot be factorised ({error})") from None

    def _sources(self, p: Floats, x: Floats) -> Any:
        """The mean Jacobian of the rates, in yr⁻¹. They stay within columns, so one tangent serves a whole level."""
        host = self.host
        grid = host.grid
        steps = np.unique(np.arange(SEASONS) * host.steps // SEASONS)
        entries = []
        for state, level in np.ndindex(len(x), grid.levels.max()):
            direction = np.outer(self.inverse[:, state], grid.level == level)
            tangents = [host.evaluate(RATES, [p, 0 * p], [x, direction], step)[1] for step in steps]
            change = (self.basis @ np.mean(tangents, axis=0)).ravel() * host.year
            rows = np.flatnonzero(change)
            entries.append((change[rows], rows, state * grid.size + grid.tops[grid.column[rows % grid.size]] + level))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        if not np.isfinite(values).all():
            raise ModelFailure("the derivatives of the rates are not finite")
        return sparse.csr_array((values, (rows, columns)), (x.size, x.size))

    def __call__(self, residual: Floats) -> Floats:
        right = self.basis @ (self.unmix @ residual.T).T
        # The rates change no total, so that of the solution is known beforehand.
        right -= self.totals.spread(right[self.totals.pivots] @ self.host.grid.share) / (1 + LEAK)
        solution = self._solve(right, self.coupling, 1)
        return self.inverse @ solution - residual * self.host.seasonal

    def transposed(self, residual: Floats) -> Floats:
        solution = self._solve(self.inverse.T @ residual, None if self.coupling is None else self.coupling.T, -1)
        pivots = self.totals.pivots
        solution[pivots] -= np.outer(solution[pivots].sum(axis=1), self.host.grid.share) / (1 + LEAK)
        return (self.unmix.T @ (self.basis.T @ solution).T).T - residual * self.host.seasonal

    def _solve(self, right: Floats, coupling: Any, way: int) -> Floats:
        """The groups in turn; backward for the transpose."""
        flat = right.ravel()
        solution = np.empty(right.size)
        earlier = None
        for group, factors in list(zip(self.groups, self.factors, strict=True))[::way]:
            known = 0.0 if earlier is None else coupling @ earlier
            earlier = factors.solve(flat[group] - known, "N" if way > 0 else "T")
            solution[group] = earlier
        return solution.reshape(right.shape)


def _feedback(sources: Any, totals: Indices, others: Indices, count: int) -> Any:
    """What the totals do to themselves through the `count` other states, if those are in balance within each box."""
    entries = sources[others][:, others].tocoo()
    box, row = np.divmod(entries.row, count)
    column_box, column = np.divmod(entries.col, count)
    is_local = box == column_box
    local = np.tile(-FLUSHING * np.eye(count), (len(others) // count, 1, 1))
    local[box[is_local], row[is_local], column[is_local]] += entries.data[is_local]
    response = sparse.bsr_array((np.linalg.inv(local), np.arange(len(local)), np.arange(len(local) + 1)))
    return sources[totals][:, others] @ response @ sources[others][:, totals]


def _by_least_fill(host: Host) -> Indices:
    """The boxes, with whole columns in the order of minimum degree. Their factors are then dense blocks."""
    grid = host.grid
    entries = host.circulation.pattern.tocoo()
    links = sparse.csc_array((np.ones(entries.nnz), (grid.column[entries.row], grid.column[entries.col])))
    places = _factorise(links + sparse.diags_array(links.sum(axis=0)), "MMD_AT_PLUS_A").perm_c
    return np.argsort(places[grid.column], kind="stable")


def _factorise(matrix: Any, order: Any, incomplete: bool = False) -> Any:
    """Pivots stay on the diagonal, or the order would be lost."""
    options: Any = {"permc_spec": order, "diag_pivot_thresh": 1e-6, "options": {"SymmetricMode": True}}
    if incomplete:
        return spilu(sparse.csc_array(matrix), DROP, drop_rule="basic", **options)
    return splu(sparse.csc_array(matrix), **options)
