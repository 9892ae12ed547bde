"""A check is left out of the density only where it cannot fail."""

import numpy as np
import pytest

import credent as cr
from credent.planning.ranges import always_holds
from credent.planning.sites import sites_of


@pytest.mark.parametrize(
    ("pick", "is_needless"),
    [
        (lambda table, z: table[z], True),
        (lambda table, z: table[[2, 0, 0, 1]], True),
        (lambda table, z: table.T[z], False),
        (lambda table, z: table[z][:, [0, 0, 1]], False),
        (lambda table, z: table[:, z[0]], False),
        (lambda table, z: table[z[:, None], z[:3]], False),
    ],
)
def test_only_whole_rows_of_probabilities_go_unchecked(pick, is_needless):
    @cr.model
    def model(m):
        m.table, m.z = cr.Dirichlet(np.ones((3, 3))), cr.DiscreteUniform(0, 2, shape=4)
        m.y = cr.Categorical(pick(m.table, m.z), shape=4)

    (site,) = sites_of(model().given(y=[0, 1, 2, 0])._statement).likelihoods
    (requirement,) = site.distribution.requirements()
    assert always_holds(requirement, site.supports) == is_needless
