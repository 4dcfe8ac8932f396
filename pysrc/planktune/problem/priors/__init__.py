"""Prior distributions (Schartau et al. 2017, section 2). Users know this package as `pt.priors`."""

from planktune.problem.priors.allometric import Allometric as Allometric
from planktune.problem.priors.base import Prior as Prior
from planktune.problem.priors.bounded import Beta as Beta
from planktune.problem.priors.bounded import LogUniform as LogUniform
from planktune.problem.priors.bounded import Uniform as Uniform
from planktune.problem.priors.correlated import Correlated as Correlated
from planktune.problem.priors.inverse_gamma import InverseGamma as InverseGamma
from planktune.problem.priors.laplace import Laplace as Laplace
from planktune.problem.priors.normal import LogNormal as LogNormal
from planktune.problem.priors.normal import Normal as Normal
from planktune.problem.priors.normal import SquareRootNormal as SquareRootNormal
from planktune.problem.priors.student import Cauchy as Cauchy
from planktune.problem.priors.student import StudentT as StudentT

__all__ = sorted(name for name, member in globals().items() if isinstance(member, type))
