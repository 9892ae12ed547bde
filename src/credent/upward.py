"""The one way in which a module may call into a layer above its own.

Users expect `post.plot()` and `net.fit(table)`, on objects that the code for plots and for learning takes as
its input. Such a method is one line that calls a name from this table, which is imported on first use.
Only the classes that users hold may do so: `pyproject.toml` lists their modules.
"""

from pkgutil import resolve_name
from typing import Any

HOMES = {
    # Node
    "call_numpy": "graph.numpy_api:call",
    # Distribution
    "censor": "distributions.censored:censor",
    "order": "distributions.ordered:Ordered",
    "truncate": "distributions.truncated:truncate",
    # Model
    "partitioned_problem": "partitioned.problem:PartitionedProblem.of",
    # Draws and Posterior
    "decide": "comparing.decisions:decide",
    "expectation": "comparing.expectations:expectation",
    "log_evidence": "comparing.evidence:log_evidence",
    "loo": "comparing.loo:loo",
    "plot": "plots.kinds:plot",
    "plot_states": "plots.states:plot_states",
    "posterior_html": "plots.notebook:posterior_html",
    "predictive_check": "comparing.predictive:predictive_check",
    "prior_check": "comparing.sensitivity:prior_check",
    "probability": "comparing.expectations:probability",
    "report": "plots.report:report",
    "save_posterior": "results.storage:save",
    "to_datatree": "results.datatree:to_datatree",
    "update": "fitting.updating.update:update",
    # Network and InfluenceDiagram
    "fit_graph": "networks.learning:fit_graph",
    "fit_network": "networks.learning:fit",
    "read_network": "networks.files:read",
    "write_network": "networks.files:write",
    # MarkovChain and Assimilation
    "fit_chain": "chains.fitted:fit",
    "save_assimilation": "assimilation.files:save",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    found = globals()[name] = resolve_name(f"credent.{HOMES[name]}")
    return found
