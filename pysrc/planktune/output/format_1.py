"""Results that were stored in format 1, whose notes were bare sentences.

This is the one place that reads a note's wording. That wording is fixed, since nothing writes format 1 any more.
"""

import json
from typing import TYPE_CHECKING, Any

from planktune.core.notes import Note, Severity, as_warnings, notes_to_json

if TYPE_CHECKING:
    import xarray as xr

# A predictive check failed if the p-value of one of these statistics was so near to 0 or 1.
STATISTICS = ("bias", "scatter", "outlier", "runs")
EXTREME = 0.005

# By severity, the code of a note that holds each phrase.
PHRASES: dict[Severity, dict[str, str]] = {
    "error": {
        "No parameters were found that match": "all_ruled_out",
        "The chains are too short to judge": "chains_too_short",
        "The last filter collapsed at": "collapsed",
        "The filter collapsed": "collapsed",
        "so the ensemble has collapsed onto": "collapsed",
        "trajectories diverged, so part": "divergences",
        "Runs that are left out are poorly predicted": "emulator_inaccurate",
        "The emulator understates its own error": "emulator_overconfident",
        "The ensembles disagree": "ensembles_disagree",
        "The error of the log evidence is": "evidence_uncertain",
        "So few ensembles cannot": "few_ensembles",
        "One ensemble cannot be checked": "few_ensembles",
        "The bands are of the rest": "members_failed",
        "The Hessian is not positive definite": "no_draws",
        "There are no uncertainties:": "no_draws",
        "There are no standard errors:": "no_standard_errors",
        "No minimum was confirmed": "not_converged",
        "The minimum was not pinned down": "not_converged",
        "The gradient promises J a further fall of up to": "not_converged",
        "The members have not settled": "not_converged",
        "The fit has not converged:": "not_converged",
        "so its scores are in doubt": "not_converged",
        "Chance could give so weak": "not_significant",
        "Much of the posterior lies on a wide plateau": "plateau_unreached",
        "refits that failed could fill": "refits_failed",
        "The effective size of": "small_effective_size",
        "has not converged, so these figures": "source_not_ok",
        "so the bands may be wrong": "source_not_ok",
        "are from a result that has not converged": "source_not_ok",
        "walkers are stuck, among them": "stuck_walkers",
        "The model bends by": "too_nonlinear",
    },
    "warning": {
        "This holds for one set of the ensemble": "one_random_stream",
        "The fit was not at the minimum": "better_minimum",
        "The spacing of the lags": "coarse_lags",
        "The distance to equilibrium is not known": "distance_unknown",
        "Two standard errors reach past": "errors_past_bound",
        "The residuals are larger or more correlated": "evidence_overstated",
        "Nothing is left of": "extinct",
        "The line is extrapolated there": "extrapolated",
        "of the draws lie outside the range of the runs": "extrapolated",
        "refits are too few to place": "few_draws",
        "members are few for a": "few_draws",
        "experiments, the intervals are themselves": "few_experiments",
        "rests on fewer than": "few_random_values",
        "runs is itself uncertain": "few_runs",
        "Some indices are uncertain by": "few_runs",
        "twins could not be fitted": "fits_failed",
        "Some fits failed along": "fits_failed",
        "At a minimum the cost has no slope": "flat_at_minimum",
        "on average.": "forecast_bias",
        "sd, so the noise or σ is too": "forecast_spread",
        "The best lags overfit": "lags_overfit",
        "The runs keep within": "local_design",
        "well beyond the limits fit about as well": "long_tails",
        "Leave-one-out is unreliable": "loo_unreliable",
        "The emulator's error is still": "more_waves",
        "There are negative values of": "negative_values",
        "in some twins for": "no_intervals",
        "There are no intervals, since a draw": "no_intervals",
        "There are no intervals:": "no_intervals",
        "With no noise, spread or estimate": "no_noise",
        "J is so noisy that": "noisy_cost",
        "The data do not determine": "not_determined",
        "The Hessian is indefinite": "not_determined",
        "The cost does not depend on": "not_determined",
        "so none has a finite error": "not_determined",
        "No observations were held back": "not_held_out",
        "Not matched with a variable of the model": "not_matched",
        "The cost is far from a parabola": "not_parabolic",
        "bound, and has no symmetric error": "on_bound",
        "On a bound, and so without an error": "on_bound",
        "on a bound, and so leave out some": "on_bound",
        "The fit ends on a bound of": "on_bound",
        "The data also fit with": "open_limits",
        "Another minimum fits about as well": "other_minimum",
        "are left out, as a value is not positive": "pairs_left_out",
        "There is no posterior:": "posterior_failed",
        "has not converged, so it gives no intervals": "posterior_failed",
        "The prediction fails:": "prediction_failed",
        "The cost is infinite where the model fails": "prediction_failed",
        "The model fails if any of": "reduction_stopped",
        "Successive residuals are correlated": "residuals_correlated",
        "times the stated σ": "residuals_too_large",
        "The squared errors add up to": "residuals_too_large",
        "The model passes through all values": "residuals_vanish",
        "Particles give rough parameters": "rough_parameters",
        "runs failed, and were given the value": "runs_failed",
        "runs failed, and were left out": "runs_failed",
        "Of the coarse model": "runs_failed",
        "members failed, and are left out": "runs_failed",
        "evaluations failed, and were left out": "runs_failed",
        "times, and copies of others took": "runs_failed",
        "the other members guided those": "runs_failed",
        "runs failed, and were rejected": "runs_failed",
        "runs failed on the way": "runs_failed",
        "Every refit has the same prior": "same_prior",
        "A better one may have been missed": "search_unsure",
        "trajectories diverged.": "some_divergences",
        "and that of the observations from": "spans",
        "The likelihood may still be rising": "still_rising",
        "The simpler model lies on or past": "test_on_bound",
        "The models are scored on different": "unlike_observations",
        "The data say little of": "weakly_determined",
        "If 0 marks its land": "zeros_may_be_land",
    },
    "info": {
        "Read from ": "reading",
        " converted from ": "unit_converted",
        " left out, as ": "reading",
        "A new variable is taken to have": "assumed_error",
        "and is matched at every": "constant_axis",
        "so there are no indices.": "constant_output",
        "is the same in all runs.": "constant_output",
        "In derived quantities, the variables": "default_place",
        "Where an observation is below a detection": "detection_limit",
        "The Hessian is too ill-conditioned": "errors_from_jacobian",
        "For the evidence, each σ": "evidence_prior",
        "There are too many subsets": "greedy_subsets",
        "Every member has the problem's start": "held_at_start",
        "Held at the start:": "held_at_start",
        "Where σ is estimated, a held-out": "held_out_sigma",
        "A held-out experiment": "held_out_value",
        "The matrices gained or lost": "imbalance_removed",
        "The cost includes the priors": "includes_priors",
        "Means over intervals are matched": "interval_middles",
        "These gains hold for the model linearised": "linearised",
        "are random, and J is their marginal": "marginal_cost",
        "No posterior was sampled": "no_posterior",
        "These are the data that were fitted": "not_held_out",
        "repeated runs were counted once": "repeated_runs",
        "covariance does not describe the posterior": "sampled_instead",
        "starts found the best minimum": "search",
        "The circulation is synthetic": "synthetic",
        "The observations have no depths, so the top": "top_level",
    },
}


def upgraded(kind: str, groups: dict[str, "xr.Dataset"]) -> dict[str, "xr.Dataset"]:
    """The groups of a result of the class `kind`, as format 2 has them."""
    return {name: group.assign_attrs(_new_attributes(kind, name, groups)) for name, group in groups.items()}


def coded(sentence: str) -> Note:
    """The first phrase in the sentence decides, since a note may go on to quote another.

    One that holds none, as from a user's own method, is a warning.
    """
    matches = [
        (sentence.index(phrase), Note(sentence, code, severity))
        for severity, codes in PHRASES.items()
        for phrase, code in codes.items()
        if phrase in sentence
    ]
    if not matches:
        return Note.warning("other", sentence)
    notes = [note for _, note in sorted(matches, key=lambda match: match[0])]
    # The doubt about a search follows its count of starts.
    return next((note for note in notes if note.code == "search_unsure"), notes[0])


def _new_attributes(kind: str, name: str, groups: dict[str, "xr.Dataset"]) -> dict[str, str]:
    attrs = groups[name].attrs
    if name == "record":
        fields = json.loads(attrs["fields"])
        notes = {
            key: [coded(sentence) for sentence in fields.pop(key)] for key in ("notes", "remarks") if key in fields
        }
        if "notes" in notes:
            notes["notes"] = _with_verdict(kind, notes["notes"], fields, groups)
        return {
            "fields": json.dumps(fields),
            "note_fields": json.dumps({key: notes_to_json(listed) for key, listed in notes.items()}),
        }
    part = name.removeprefix("fit_")  # an AdjulesFit holds a Fit
    if part not in ("fit", "curvature", "sampler") or "notes" not in attrs:
        return {}
    own_notes = [coded(sentence) for sentence in json.loads(attrs["notes"])]
    if part == "fit":
        own_notes = _without_needing_errors(own_notes)
    changed = {"notes": json.dumps(notes_to_json(own_notes))}
    if part == "curvature":
        claims = [note.partition(" here, so")[0] for note in own_notes if note.startswith("Of ")]
        changed["combinations"] = json.dumps([claim.rstrip(",") + "." for claim in claims])
    return changed


def _without_needing_errors(notes: list[Note]) -> list[Note]:
    """An estimate can be used although it has no standard errors."""
    return [as_warnings([note])[0] if note.code == "no_standard_errors" else note for note in notes]


def _with_verdict(kind: str, notes: list[Note], fields: dict[str, Any], groups: dict[str, "xr.Dataset"]) -> list[Note]:
    """Two kinds of result told of a failure in their heading alone."""
    if kind == "Calibration":
        return _without_needing_errors(notes)
    if kind == "Equilibrium" and not fields["converged"]:
        return [Note.error("not_converged", "The spin-up has not reached equilibrium."), *notes]
    if kind == "PredictiveCheck" and _has_extreme_statistic(groups["table"]):
        return [*notes, Note.error("data_unlike_replicates", "The data are unlike the model's replicates.")]
    return notes


def _has_extreme_statistic(table: "xr.Dataset") -> bool:
    p_values = [column for column in table.values() if column.attrs["long_name"] in STATISTICS]
    return any(((p < EXTREME) | (p > 1 - EXTREME)).any() for p in p_values)
