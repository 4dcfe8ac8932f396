"""How well a model tells events, which are values above a threshold, from their absence (Brown and Davis 2006)."""

from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats, Indices, finite_array
from planktune.core.exceptions import finite_number
from planktune.skill.pairs import paired, ratio

if TYPE_CHECKING:
    import pandas as pd

THRESHOLDS = 100


def roc(observed: Any, modelled: Any, thresholds: Any = None) -> "pd.DataFrame":
    """By threshold, which is the same for both sides: counts, and the shares of them that are right.

    Events are correctly positive (`cp`), correctly negative (`cn`), the model's alone (`ip`) or the data's (`in`).
    `cpf` and `cnf` are the sensitivity and the specificity, and `ppv` and `npv` the shares of the model's yes and no
    that hold. A share of nothing is NaN. By default there are up to 100 thresholds, at quantiles of the data.
    """
    import pandas as pd

    data, model = paired(observed, modelled)
    if thresholds is None:
        thresholds = (
            np.unique(np.quantile(data, np.arange(THRESHOLDS) / THRESHOLDS, method="lower")) if len(data) else ()
        )
    levels = finite_array(thresholds, "the thresholds").ravel()

    def above(values: Floats) -> Indices:
        return len(values) - np.searchsorted(np.sort(values), levels, side="right")

    events, calls, both = above(data), above(model), above(np.minimum(data, model))
    neither = len(data) - events - calls + both
    counts = {"cp": both, "cn": neither, "ip": calls - both, "in": events - both}
    shares = {
        "cpf": ratio(both, events),
        "cnf": ratio(neither, len(data) - events),
        "ppv": ratio(both, calls),
        "npv": ratio(neither, len(data) - calls),
    }
    return pd.DataFrame(counts | shares, pd.Index(levels, name="threshold"))


def roc_area(observed: Any, modelled: Any, threshold: float) -> float:
    """The area under the classical ROC: the chance that the model ranks an observed event above a non-event.

    It is NaN if either kind is absent.
    """
    from scipy.stats import mannwhitneyu

    data, model = paired(observed, modelled)
    events = data > finite_number(threshold, "the threshold")
    if events.all() or not events.any():
        return np.nan
    wins = mannwhitneyu(model[events], model[~events], method="asymptotic").statistic
    return float(wins / (events.sum() * (~events).sum()))
