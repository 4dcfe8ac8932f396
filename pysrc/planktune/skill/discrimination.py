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
    """How often the model tells values above a threshold from those below, for each of some thresholds.

    Parameters
    ----------
    observed, modelled : array_like
        Of one shape. Pairs with a missing value are left out.
    thresholds : array_like, optional
        The same for both sides. By default there are up to 100, at quantiles of the data.

    Returns
    -------
    pandas.DataFrame
        By threshold. Events are correctly positive (`cp`), correctly negative (`cn`), the model's alone (`ip`) or the
        data's (`in`). `cpf` and `cnf` are the sensitivity and the specificity, and `ppv` and `npv` the shares of the
        model's yes and no that hold. A share of nothing is NaN.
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

    events = above(data)
    predicted = above(model)
    both = above(np.minimum(data, model))
    neither = len(data) - events - predicted + both
    counts = {"cp": both, "cn": neither, "ip": predicted - both, "in": events - both}
    shares = {
        "cpf": ratio(both, events),
        "cnf": ratio(neither, len(data) - events),
        "ppv": ratio(both, predicted),
        "npv": ratio(neither, len(data) - predicted),
    }
    return pd.DataFrame(counts | shares, pd.Index(levels, name="threshold"))


def roc_area(observed: Any, modelled: Any, threshold: float) -> float:
    """The area under the classical ROC: the chance that the model ranks an observed event above a non-event.

    Parameters
    ----------
    observed, modelled : array_like
        Of one shape.
    threshold : float
        An observation above it is an event.

    Returns
    -------
    float
        NaN if either kind is absent.
    """
    from scipy.stats import mannwhitneyu

    data, model = paired(observed, modelled)
    events = data > finite_number(threshold, "the threshold")
    if events.all() or not events.any():
        return np.nan
    wins = mannwhitneyu(model[events], model[~events], method="asymptotic").statistic
    return float(wins / (events.sum() * (~events).sum()))
