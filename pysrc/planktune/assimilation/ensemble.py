"""Ensemble Kalman filters, with perturbed observations or as a square root, and their backward smoother."""

import numpy as np

from planktune.assimilation.course import Stop, depths_of
from planktune.assimilation.filtering import Crowd, normals, weighted_moments
from planktune.assimilation.readings import Reading
from planktune.core.arrays import Floats, Mask


def taper(distance: Floats) -> Floats:
    """The correlation function of Gaspari and Cohn (1999): 0.21 at a distance of 1, and 0 from 2. NaN gives 1."""
    r = np.nan_to_num(np.abs(distance)).clip(max=2.0)
    near = np.polyval([-1 / 4, 1 / 2, 5 / 8, -5 / 3, 0, 1], r)
    far = np.polyval([1 / 12, -1 / 2, 5 / 8, 5 / 3, -5, 4], r) - 2 / (3 * np.maximum(r, 1))
    return np.where(r <= 1, near, np.where(r < 2, far, 0.0))


class EnsembleFilter(Crowd):
    def begin(self) -> None:
        super().begin()
        self.even = np.full(self.members, 1 / self.members)
        self.history: list[tuple[Floats, Floats, Floats]] = []  # the members' sources, the forecast and the analysis

    def _joined(self) -> Floats:
        working = self.setup.working(self.states)
        return np.concatenate([working, self.u], axis=2) if self.u.size else working

    def _adopt(self, joined: Floats) -> None:
        self.states, self.u = self.setup.natural(joined[..., : self.size]), joined[..., self.size :]
        if self.u.size:
            self.settle()

    def _replace(self, whole: Mask, stop: Stop, *arrays: Floats) -> Floats:
        """Members that are not whole become copies of others. Returns the share of each filter's that are."""
        self.failed += int((~whole).sum())
        self.lose(np.flatnonzero(whole.sum(axis=1) < 2), stop)
        for index in np.flatnonzero(~whole.all(axis=1)):
            kept, lost = np.flatnonzero(whole[index]), np.flatnonzero(~whole[index])
            sources = self.random[index].choice(kept, len(lost)) if len(kept) else None
            for array in arrays:
                array[index, lost] = 0.0 if sources is None else array[index, sources]
        return whole.mean(axis=1)

    def update(self, stop: Stop, reading: Reading) -> None:
        joined, rows, left = self._joined(), stop.rows, np.ones(self.count)
        sources = np.arange(self.members, dtype=float)[None].repeat(self.count, axis=0)
        if not np.isfinite(joined.sum()):
            left = self._replace(np.isfinite(joined.sum(axis=2)), stop, joined, sources)
            self._adopt(joined)
        if len(rows):
            if self.setup.inflation != 1:
                joined = joined + (self.setup.inflation - 1) * (joined - (self.even @ joined)[:, None])
                self._adopt(joined)
            predicted = self.predicted(stop)
            misses = reading.innovations(predicted, self.each_others).reshape(self.count, self.members, -1)
            predicted = predicted.reshape(misses.shape)
            if not np.isfinite(misses.sum()):
                left *= self._replace(np.isfinite(misses.sum(axis=2)), stop, joined, sources, misses, predicted)
            self.forecast[:, rows] = forecast = self.even @ predicted
            change, self.innovation[:, rows], widths = self._analyse(joined, misses, stop)
            # As in a particle filter, members that failed count against the likelihood.
            self.log_width[:, rows] = np.log(widths) + reading.log_widths(forecast, self.others)
            self.log_width[:, rows[0]] += self.lost - np.log(left)
            self._adopt(joined + change)
        self.lost = (self.lost - np.log(left)) * (not len(rows))
        if self.record:
            self.effective.append(left[0] * self.members)
            if self.setup.smooth:
                self.history.append((sources[0], joined[0].copy(), self._joined()[0].copy()))
            else:
                self.moments.append(weighted_moments(self.cloud(), self.even))

    def _analyse(self, joined: Floats, misses: Floats, stop: Stop) -> tuple[Floats, Floats, Floats]:
        """The change of each member; the innovations made independent, and the sd that each was divided by."""
        mean, unit = (self.even @ misses)[:, None], np.eye(len(stop.rows))
        seen = mean - misses
        weighted = seen.mT / (self.members - 1)
        across, among = weighted @ (joined - joined[:, :1]), weighted @ seen
        if (length := self.setup.localisation) is not None:
            problem = self.setup.problem
            depths = np.tile(np.asarray(depths_of(problem)), len(problem.card.states))
            places = np.full(len(unit), np.nan) if problem.plan.place is None else problem.plan.place[stop.rows]
            places = np.where(np.isnan(places), problem.model.default_depth, places)
            across[..., : self.size] *= taper((places[:, None] - depths) / length)
            among *= taper((places[:, None] - places) / length)
        root = stable_root(among + unit)
        inverse = np.linalg.inv(root)
        gain, innovations = inverse @ across, mean @ inverse.mT
        if self.setup.method == "enkf":
            errors = normals(self.random, self.members, len(unit))
            change = (misses + errors - (self.even @ errors)[:, None]) @ inverse.mT @ gain
        else:  # Andrews's (1968) form of the square root, which takes a taper as the plain gain does
            change = (innovations - seen @ np.linalg.inv(root + unit).mT) @ gain
        return change, innovations[:, 0], root.diagonal(axis1=1, axis2=2)

    def finish(self) -> None:
        """Each analysis is regressed on the forecast that it led to (Raanes 2016)."""
        smoothed: list[Floats] = []
        later = None
        for sources, forecast, members in reversed(self.history):
            if later is not None:
                parents, ahead, change = later
                members, sources, forecast = members[parents], sources[parents], forecast[parents]
                anomalies = ahead - ahead.mean(axis=0)
                scale = np.abs(anomalies).max(axis=0) + 1e-6 * np.abs(ahead).max(axis=0) + 1e-300
                slopes = np.linalg.pinv(anomalies / scale, rcond=1e-6) @ (members - members.mean(axis=0))
                members = members + change / scale @ slopes
            later = sources.astype(np.intp), forecast, members - forecast
            states, u = np.hsplit(members, [self.size])
            cloud = np.hstack([self.setup.natural(states), self.setup.space.outward(u)])
            smoothed.append(weighted_moments(cloud, self.even))
        self.moments += reversed(smoothed)

    def draws(self) -> Floats:
        return self.setup.space.outward(self.u[0])


def stable_root(covariances: Floats) -> Floats:
    """Cholesky factors. One that rounding has spoilt is NaN, which ends its own filter and no other."""
    try:
        return np.asarray(np.linalg.cholesky(covariances), float)
    except np.linalg.LinAlgError:
        if len(covariances) == 1:
            return covariances * np.nan
        return np.concatenate([stable_root(each[None]) for each in covariances])
