"""Fit plankton and ecosystem models to data, and learn which parameters the data determine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names are imported when they are first used, so that importing the package is quick.
_HOMES = {
    "assimilation.assimilate": ("assimilate",),
    "assimilation.iterative": ("EnsembleFit", "ensemble_smoother"),
    "assimilation.learnt": ("Structure",),
    "assimilation.likelihood": ("filter_problem",),
    "assimilation.noisy": ("NoisyFit", "fit_noisy"),
    "assimilation.regions": ("region_scores",),
    "assimilation.result": ("Assimilation",),
    "assimilation.structure": ("learn_structure",),
    "assimilation.variational": ("WeakFit", "weak_4dvar"),
    "core.exceptions": ("BuildError", "InputError", "ModelFailure", "PlanktuneError"),
    "core.executor": ("set_threads", "using"),
    "core.notes": ("Note",),
    "core.result": ("Draws", "PointEstimate"),
    "core.outputs": ("check_outputs", "writing"),
    "core.parameter": ("Parameter",),
    "data.events": ("Addition", "Dilution"),
    "data.forcing": ("TimeSeries", "read_forcing"),
    "data.observations": ("read_observations",),
    "emulators.calibration": ("Calibration", "calibrate"),
    "emulators.emulation": ("emulate",),
    "emulators.history": ("HistoryMatch", "history_match"),
    "emulators.propagation": ("Propagation", "propagate"),
    "emulators.result": ("Emulator",),
    "fitting.fit": ("fit",),
    "fitting.result": ("Fit",),
    "identifiability.bootstrap": ("Bootstrap", "bootstrap"),
    "identifiability.coverage": ("Coverage", "coverage"),
    "identifiability.design": ("Design", "design"),
    "identifiability.identify": ("Identification", "identify"),
    "identifiability.profile": ("Profile", "profile"),
    "models.compiled.model": ("load_model",),
    "models.equations.model": ("EquationModel",),
    "models.external.model": ("ExternalModel",),
    "models.function": ("FunctionModel",),
    "models.legacy.desolve": ("DeSolveModel",),
    "models.legacy.routine": ("LegacyModel",),
    "ocean.result": ("Equilibrium",),
    "output.reporting.report": ("report",),
    "output.store": ("load",),
    "output.value": ("Value",),
    "problem.problem": ("Problem",),
    "problem.towers": ("tower_problem",),
    "projection.emergent": ("EmergentConstraint", "emergent_constraint"),
    "projection.project": ("project",),
    "projection.result": ("Projection",),
    "sampling.influence": ("PriorSensitivity", "prior_sensitivity"),
    "sampling.predictive": ("PredictiveCheck", "predictive_check"),
    "sampling.result": ("Posterior",),
    "sampling.sample": ("sample",),
    "sampling.synthetic": ("synthetic_problem",),
    "selection.adjules": ("adjules",),
    "selection.adjules_result": ("AdjulesFit",),
    "selection.compare": ("compare",),
    "selection.comparison": ("Comparison",),
    "selection.cross": ("CrossValidation", "cross_validate"),
    "selection.domains": ("Domains", "split_domain"),
    "selection.portability": ("Portability", "portability"),
    "selection.stepwise": ("Reduction", "reduce_model"),
    "sensitivities.analysis": ("sensitivity",),
    "sensitivities.result": ("Sensitivity",),
    "skill.provinces": ("Provinces",),
    "skill.result": ("Skill",),
    "uncertainty.collinearity": ("Collinearity", "collinearity"),
    "uncertainty.curvature": ("Curvature", "curvature"),
    "uncertainty.threshold": ("resampled_threshold",),
}
_MODULES = {
    "emulators": "emulators",
    "errors": "problem.errors",
    "lag": "problem.lag",
    "ocean": "ocean",
    "priors": "problem.priors",
    "skill": "skill",
    "vary": "problem.vary",
}
__all__ = [*_MODULES, *(name for names in _HOMES.values() for name in names)]

if TYPE_CHECKING:
    from planktune import emulators as emulators
    from planktune import ocean as ocean
    from planktune import skill as skill
    from planktune.assimilation.assimilate import assimilate as assimilate
    from planktune.assimilation.iterative import EnsembleFit as EnsembleFit
    from planktune.assimilation.iterative import ensemble_smoother as ensemble_smoother
    from planktune.assimilation.learnt import Structure as Structure
    from planktune.assimilation.likelihood import filter_problem as filter_problem
    from planktune.assimilation.noisy import NoisyFit as NoisyFit
    from planktune.assimilation.noisy import fit_noisy as fit_noisy
    from planktune.assimilation.regions import region_scores as region_scores
    from planktune.assimilation.result import Assimilation as Assimilation
    from planktune.assimilation.structure import learn_structure as learn_structure
    from planktune.assimilation.variational import WeakFit as WeakFit
    from planktune.assimilation.variational import weak_4dvar as weak_4dvar
    from planktune.core.exceptions import BuildError as BuildError
    from planktune.core.exceptions import InputError as InputError
    from planktune.core.exceptions import ModelFailure as ModelFailure
    from planktune.core.exceptions import PlanktuneError as PlanktuneError
    from planktune.core.executor import set_threads as set_threads
    from planktune.core.executor import using as using
    from planktune.core.notes import Note as Note
    from planktune.core.outputs import check_outputs as check_outputs
    from planktune.core.outputs import writing as writing
    from planktune.core.parameter import Parameter as Parameter
    from planktune.core.result import Draws as Draws
    from planktune.core.result import PointEstimate as PointEstimate
    from planktune.data.events import Addition as Addition
    from planktune.data.events import Dilution as Dilution
    from planktune.data.forcing import TimeSeries as TimeSeries
    from planktune.data.forcing import read_forcing as read_forcing
    from planktune.data.observations import read_observations as read_observations
    from planktune.emulators.calibration import Calibration as Calibration
    from planktune.emulators.calibration import calibrate as calibrate
    from planktune.emulators.emulation import emulate as emulate
    from planktune.emulators.history import HistoryMatch as HistoryMatch
    from planktune.emulators.history import history_match as history_match
    from planktune.emulators.propagation import Propagation as Propagation
    from planktune.emulators.propagation import propagate as propagate
    from planktune.emulators.result import Emulator as Emulator
    from planktune.fitting.fit import fit as fit
    from planktune.fitting.result import Fit as Fit
    from planktune.identifiability.bootstrap import Bootstrap as Bootstrap
    from planktune.identifiability.bootstrap import bootstrap as bootstrap
    from planktune.identifiability.coverage import Coverage as Coverage
    from planktune.identifiability.coverage import coverage as coverage
    from planktune.identifiability.design import Design as Design
    from planktune.identifiability.design import design as design
    from planktune.identifiability.identify import Identification as Identification
    from planktune.identifiability.identify import identify as identify
    from planktune.identifiability.profile import Profile as Profile
    from planktune.identifiability.profile import profile as profile
    from planktune.models.compiled.model import load_model as load_model
    from planktune.models.equations.model import EquationModel as EquationModel
    from planktune.models.external.model import ExternalModel as ExternalModel
    from planktune.models.function import FunctionModel as FunctionModel
    from planktune.models.legacy.desolve import DeSolveModel as DeSolveModel
    from planktune.models.legacy.routine import LegacyModel as LegacyModel
    from planktune.ocean.result import Equilibrium as Equilibrium
    from planktune.output.reporting.report import report as report
    from planktune.output.store import load as load
    from planktune.output.value import Value as Value
    from planktune.problem import errors as errors
    from planktune.problem import lag as lag
    from planktune.problem import priors as priors
    from planktune.problem import vary as vary
    from planktune.problem.problem import Problem as Problem
    from planktune.problem.towers import tower_problem as tower_problem
    from planktune.projection.emergent import EmergentConstraint as EmergentConstraint
    from planktune.projection.emergent import emergent_constraint as emergent_constraint
    from planktune.projection.project import project as project
    from planktune.projection.result import Projection as Projection
    from planktune.sampling.influence import PriorSensitivity as PriorSensitivity
    from planktune.sampling.influence import prior_sensitivity as prior_sensitivity
    from planktune.sampling.predictive import PredictiveCheck as PredictiveCheck
    from planktune.sampling.predictive import predictive_check as predictive_check
    from planktune.sampling.result import Posterior as Posterior
    from planktune.sampling.sample import sample as sample
    from planktune.sampling.synthetic import synthetic_problem as synthetic_problem
    from planktune.selection.adjules import adjules as adjules
    from planktune.selection.adjules_result import AdjulesFit as AdjulesFit
    from planktune.selection.compare import compare as compare
    from planktune.selection.comparison import Comparison as Comparison
    from planktune.selection.cross import CrossValidation as CrossValidation
    from planktune.selection.cross import cross_validate as cross_validate
    from planktune.selection.domains import Domains as Domains
    from planktune.selection.domains import split_domain as split_domain
    from planktune.selection.portability import Portability as Portability
    from planktune.selection.portability import portability as portability
    from planktune.selection.stepwise import Reduction as Reduction
    from planktune.selection.stepwise import reduce_model as reduce_model
    from planktune.sensitivities.analysis import sensitivity as sensitivity
    from planktune.sensitivities.result import Sensitivity as Sensitivity
    from planktune.skill.provinces import Provinces as Provinces
    from planktune.skill.result import Skill as Skill
    from planktune.uncertainty.collinearity import Collinearity as Collinearity
    from planktune.uncertainty.collinearity import collinearity as collinearity
    from planktune.uncertainty.curvature import Curvature as Curvature
    from planktune.uncertainty.curvature import curvature as curvature
    from planktune.uncertainty.threshold import resampled_threshold as resampled_threshold


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _MODULES:
        globals()[name] = import_module(f"{__name__}.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
    if name not in globals():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
