"""Checks of the compiled density that is left once a sequence has been removed."""

import numpy as np

from credent.compiler.program import Program, value_and_gradient
from credent.planning.plan import prepare_for_nuts
from credent.planning.sites import sites_of
from credent.planning.target import target_of


def assert_gradient_matches_differences(problem, is_removed=True):
    sites = prepare_for_nuts(sites_of(problem._statement))
    assert bool(sites.eliminated) == is_removed
    target, rng = target_of(sites, recentre=not is_removed), np.random.default_rng(1)
    inputs, settings = list(target.columns), list(target.centring.settings)
    program = Program(inputs, value_and_gradient([term for _, term in target.terms], inputs), settings)
    workspace, point = program.new_workspace(), rng.uniform(-0.5, 0.5, target.size)
    for setting in settings:
        program.view(workspace, setting)[...] = rng.random(setting.shape)

    def density(at):
        return program.run(workspace, at)[0]

    differences = [
        (density(point + step) - density(point - step)) / 2e-5 for step in 1e-5 * np.eye(target.size)
    ]
    np.testing.assert_allclose(program.run(workspace, point)[1:], differences, rtol=1e-6, atol=1e-7)
