"""Marks normal effects that are the steps of a random walk, written with `np.cumsum`.

Where the data bear on their running total alone, and on no one step, they are centred as a sequence is.
"""

from dataclasses import replace

from credent import distributions as d
from credent.graph.node import ancestors
from credent.planning.sites import Sites


class Increments(d.Normal):
    """The same distribution, which takes other coordinates."""


def mark_increments(sites: Sites) -> None:
    roots = [node for site in sites.latents + sites.likelihoods for node in site.distribution.nodes()]
    roots += [term for _, term in sites.factors]
    totals = {node for node in ancestors(roots) if node.op == "cumsum"}
    # A first value may have been joined on in front.
    summed = {part for total in totals for x in total.args for part in (x.args if x.op == "scatter" else [x])}
    summed -= set(ancestors(roots, totals))
    for at, site in enumerate(sites.latents):
        law, node = site.distribution, site.value
        is_walk = node in summed and type(law) is d.Normal and site.known is None and node.shape > (1,)
        if is_walk and node.ndim == 1 and law.sd.size == 1 and not law.sd.is_data:
            sites.latents[at] = replace(site, distribution=Increments(law.loc, sd=law.sd))
