"""Error models: how observations scatter about the model. Users know this package as `pt.errors`."""

from planktune.problem.correlation import Correlation as Correlation
from planktune.problem.errors.counts import Binomial as Binomial
from planktune.problem.errors.counts import NegativeBinomial as NegativeBinomial
from planktune.problem.errors.counts import Poisson as Poisson
from planktune.problem.errors.discrepancy import Discrepancy as Discrepancy
from planktune.problem.errors.distribution import Distribution as Distribution
from planktune.problem.errors.gamma import Gamma as Gamma
from planktune.problem.errors.generalised import GeneralisedNormal as GeneralisedNormal
from planktune.problem.errors.normal import LogNormal as LogNormal
from planktune.problem.errors.normal import Normal as Normal
from planktune.problem.errors.power import PowerNormal as PowerNormal
from planktune.problem.errors.power import SquareRootNormal as SquareRootNormal
from planktune.problem.errors.replicates import Replicates as Replicates
from planktune.problem.errors.student import StudentT as StudentT
from planktune.problem.errors.truncated import Truncated as Truncated
from planktune.problem.likelihood.terms import ErrorModel as ErrorModel

__all__ = sorted(name for name, member in globals().items() if isinstance(member, type))
