"""Prior distributions (Schartau et al. 2017, section 2). Users know this package as `pt.priors`."""

from planktune.problem.priors.families import Beta as Beta
from planktune.problem.priors.families import Correlated as Correlated
from planktune.problem.priors.families import LogNormal as LogNormal
from planktune.problem.priors.families import LogUniform as LogUniform
from planktune.problem.priors.families import Normal as Normal
from planktune.problem.priors.families import Prior as Prior
from planktune.problem.priors.families import SquareRootNormal as SquareRootNormal
from planktune.problem.priors.families import Uniform as Uniform

__all__ = sorted(name for name, member in globals().items() if isinstance(member, type))
