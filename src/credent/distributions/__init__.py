"""Density, support, tails and draws of each distribution, written once in primitives. Start at `base.py`.

Of numbers: `symmetric`, `positive`, `beta`, `flat`, `trials`, `counts`, `tabulated`, and the user's `custom`.
Of vectors and matrices: `multivariate_normal`, `simplex`, `lkj`, `wishart`.
Built on others, through `compound`: `truncated`, `censored`, `ordered`, `mixture`, `extra_zeros`.
Where values lie: `support`, `vector_support`, `matrix_support`.
Numerical tools: `logspace`, `last_axis`, `incomplete`, `inversion`, `moments`, `order_cells`.
Messages: `usage`, `showing`.
"""

from credent.distributions.base import Distribution
from credent.distributions.beta import Beta
from credent.distributions.censored import Censored
from credent.distributions.counts import Geometric, NegativeBinomial, Poisson
from credent.distributions.extra_zeros import Hurdle, ZeroInflated
from credent.distributions.flat import DiscreteUniform, Flat, HalfFlat, Uniform
from credent.distributions.lkj import LKJ
from credent.distributions.mixture import Mixture
from credent.distributions.multivariate_normal import MultivariateNormal
from credent.distributions.ordered import Ordered
from credent.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Weibull,
)
from credent.distributions.simplex import Dirichlet, Multinomial
from credent.distributions.symmetric import Cauchy, Laplace, Logistic, Normal, StudentT
from credent.distributions.tabulated import Categorical, Finite, OrderedLogistic
from credent.distributions.trials import Bernoulli, BetaBinomial, Binomial
from credent.distributions.truncated import Truncated
from credent.distributions.wishart import InverseWishart, Wishart
from credent.distributions.zero_sum import ZeroSumNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Finite",
    "Flat",
    "Gamma",
    "Geometric",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Poisson",
    "StudentT",
    "Truncated",
    "Uniform",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "ZeroSumNormal",
    "Hurdle",
    "LKJ",
    "Censored",
    "InverseWishart",
]
