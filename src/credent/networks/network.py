"""What users hold: a network of variables with finitely many states."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from credent import upward
from credent.errors import ModelError, require_type
from credent.networks import adjustment, graphs, joints, models
from credent.networks.labelled import arrays_of
from credent.networks.queries import Queries

if TYPE_CHECKING:
    from credent.networks.causes import Effect
    from credent.networks.learning import FittedNetwork


class Network(Queries):
    """A Bayesian network. It never changes.

        cr.Network({
            "Sick": {"yes": 0.05, "no": 0.95},
            "Test": ("Sick", {"yes": {"+": 0.99, "-": 0.01}, "no": {"+": 0.03, "-": 0.97}}),
        })

    A node with parents is `(parents, table)`, or has them listed in `parents=`. With several parents, a row's
    key is a tuple of their states. A table may also be from pandas, or an array with its states in `states=`.

    In queries, `given` maps each node to a state, to a set of states, or to a likelihood for each state;
    `do` maps nodes to the states that they are set to; and `memory` is the budget in bytes.

    Attributes:
        nodes: The names, in the order given. `order` has the same names with parents first.
        states: Each node's states, as a tuple.
        parents: Each node's parents, as a tuple. `children` is the reverse.
        tables: Read-only float64 arrays, with an axis for each parent and the node's own axis last.
            A node may have none, as a decision has none; it then weighs each of its states by 1.
        factors: General `Factor(scope, table)` terms that multiply the tables and need not sum to 1.
    """

    def __init__(
        self,
        tables: Mapping[str, Any],
        parents: Mapping[str, Any] | None = None,
        states: Mapping[str, Sequence] | None = None,
        *,
        name: str = "",
    ) -> None:
        self._fill(*arrays_of(tables, parents or {}, states or {}), (), name)

    @classmethod
    def from_arrays(
        cls,
        states: Mapping[str, Sequence],
        parents: Mapping[str, Sequence[str]],
        tables: Mapping[str, Any],
        factors: Iterable[tuple[Sequence[str], Any]] = (),
        name: str = "",
    ) -> "Network":
        """A network from the attributes that the class describes. `states` sets the order of the nodes.

        Arrays are copied and checked. Rows that miss 1 by rounding are rescaled. Factors are kept as given.
        """
        network = cls.__new__(cls)
        network._fill(states, parents, tables, factors, name)
        return network

    @staticmethod
    def from_joint(table: Any, nodes: Any = None, *, normalize: bool = False) -> "Network":
        """A network with this joint distribution, and no arc that its independences make needless.

        `table` is an array, a dict with tuples of states as keys, or a pandas table. `nodes` names its axes,
        or maps each to its states. Arcs point from earlier axes to later ones, and say nothing of causes.
        """
        joint = joints.as_joint(table, nodes, normalize)
        return Network.from_arrays(joint.states, *joints.factorised(joint))

    @staticmethod
    def from_model(problem: Any) -> "Network":
        """The network of a model whose variables are all finite. States are the variables' values."""
        statement = getattr(problem() if hasattr(problem, "function") else problem, "_statement", None)
        if statement is None:
            raise ModelError("from_model takes a @cr.model function, or the problem that calling it gives.")
        found = models.Tabulation(statement)
        name = statement.function.__name__
        network = Network.from_arrays(found.states, found.parents, found.tables, found.factors, name)
        found.check(network)
        return network

    @staticmethod
    def read(path: str | Path, **options: Any) -> Any:
        """Read BIF, XMLBIF, Hugin, GeNIe or UAI. A file with decisions gives an `InfluenceDiagram`."""
        return upward.read_network(path, **options)

    def write(self, path: str | Path, **options: Any) -> None:
        """Write the format that the file's extension names."""
        upward.write_network(self, path, **options)

    def with_tables(self, tables: Mapping[str, Any]) -> "Network":
        """The same graph, with these arrays in place of those nodes' tables."""
        return Network.from_arrays(
            self.states, self.parents, self.tables | dict(tables), self.factors, self.name
        )

    def declare(
        self, m: Any, nodes: Any = None, tables: Mapping[str, Any] | None = None, **placement: Any
    ) -> None:
        """Inside a model function, declare these nodes and their ancestors, or every node, as variables.

        A variable's value is its state's `position`. `tables` puts model values in place of some nodes'
        tables, and `shape=` or `over=` repeats the network.
        """
        models.declare(self, m, self._targets(nodes)[0], tables or {}, placement)

    def _with_factors_as_children(self) -> tuple[dict, list]:
        """A general factor ties its nodes together as an observed child of them all would."""
        children = {object(): factor.scope for factor in self.factors}
        return {**self.parents, **children}, list(children)

    def separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether the graph alone makes nodes, or sets of nodes, independent: d-separation."""
        graph, observed = self._with_factors_as_children()
        first, second, given = map(self.require_nodes, (first, second, given))
        return graphs.separated(graph, first, second, [*given, *observed])

    def blanket(self, nodes: Any) -> set[str]:
        """The Markov blanket: the nodes given which no other tells anything about these."""
        graph, observed = self._with_factors_as_children()
        return graphs.blanket(graph, self.require_nodes(nodes)).difference(observed)

    def equivalence_class(self) -> graphs.EquivalenceClass:
        """The graphs that have the same independences as this one."""
        return graphs.equivalence_class(self.parents)

    def hamming_distance(self, other: "Network") -> int:
        """The structural Hamming distance between the two networks' equivalence classes."""
        require_type("other", other, Network, "a Network")
        return graphs.hamming_distance(self.parents, other.parents)

    def adjusts(self, cause: Any, effect: Any, by: Any = ()) -> bool:
        """Whether adjusting for these nodes gives the causal effect."""
        return adjustment.adjusts(self.parents, cause, effect, by)

    def adjustment_set(self, cause: Any, effect: Any, hidden: Any = ()) -> set[str] | None:
        """One minimal set of nodes to adjust for, or None if those that are not hidden hold none."""
        return adjustment.adjustment_set(self.parents, cause, effect, hidden)

    def adjustment_sets(self, cause: Any, effect: Any, hidden: Any = ()) -> list[set[str]]:
        """Every minimal set of nodes to adjust for."""
        return adjustment.adjustment_sets(self.parents, cause, effect, hidden)

    def identify(self, effect: Any, do: Any, given: Any = (), hidden: Any = ()) -> "Effect":
        """P(effect | do, given) as a formula in the nodes that are not hidden, if there is one."""
        from credent.networks.causes import identify

        return identify(self, effect, do, given, hidden)

    def fit(self, table: Any, prior: Any = "bdeu", **options: Any) -> "FittedNetwork":
        """The same graph, with Dirichlet posteriors over its tables learned from a table of cases."""
        return upward.fit_network(self, table, prior, **options)

    @staticmethod
    def from_cases(
        table: Any, parents: Mapping, states: Mapping | None = None, **options: Any
    ) -> "FittedNetwork":
        """As `fit`, from the arcs alone. States that are not in `states` come from the table's columns."""
        return upward.fit_graph(table, parents, states, **options)

    def plot(self, given: Any = None, do: Mapping | None = None, path: Any = None, **options: Any) -> Any:
        """The graph with each node's marginal. It shows in a notebook, and `path` also writes it."""
        from credent.networks.picture import draw

        return draw(self, given, do, path, **options)

    def plot_pair(self, first: str, second: str, given: Any = None, path: Any = None) -> Any:
        """A figure of two nodes' joint table, with its marginals and both conditionals."""
        from credent.networks.picture import draw_pair

        return draw_pair(self, first, second, given, path)

    def _repr_svg_(self) -> str | None:
        from credent.networks.picture import notebook_svg

        return notebook_svg(self)
