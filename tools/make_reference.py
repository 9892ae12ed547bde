"""Writes docs/reference.md from the code's signatures, docstrings and command options.

Run `python tools/make_reference.py` after changing any of those. A test fails while the page is out of date.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import typer.main

import credent as cr
from credent.cli.commands import app

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """Every public name, after `import credent as cr`. Arguments after `*` need their keywords, and
`**placement` stands for `shape=` and `over=`, which set [a variable's axes](models.md#axes)."""
PROPERTY = property | cached_property


class Topic(NamedTuple):
    # The pages that explain it, and its names in `cr`, each separated by spaces.
    pages: str
    names: str
    # Where its classes are within the package, by the name that examples give to an instance.
    classes: dict[str, str]


TOPICS = {
    "Models": Topic(
        "models recurrences sequences gaussian_processes",
        "model Model Factor levels per rows constant logsumexp softmax Markov scan ode kernels",
        {"problem": "Problem", "diagram": "plots.diagram.Diagram"},
    ),
    "Distributions": Topic(
        "distributions",
        " ".join(sorted(set(cr.distributions.__all__) - {"Distribution"})) + " distribution",
        {"d": "Distribution"},
    ),
    "Results": Topic(
        "fitting prediction comparing priors calibration files",
        "load compare predict_averaged calibrate",
        {
            "draws": "Draws",
            "post": "Posterior",
            "diagnostics": "Diagnostics",
            "estimate": "results.posterior.Estimate",
            "loo": "comparing.loo.Loo",
            "prior_check": "comparing.sensitivity.PriorCheck",
            "check": "comparing.predictive.PredictiveCheck",
            "decision": "comparing.decisions.Decision",
            "calibration": "calibration.Calibration",
            "states": "results.states.States",
            "beliefs": "results.states.Beliefs",
        },
    ),
    "Formulas and tables": Topic(
        "formulas tables",
        "regress read_table",
        {"post": "formula.regression.Regression", "formula": "formula.Formula"},
    ),
    "Many fits": Topic(
        "many_fits",
        "fit_many cross_validate",
        {"fits": "many.fits.Fits", "validation": "many.validation.CrossValidation"},
    ),
    "Networks": Topic(
        "networks network_files network_learning causes",
        "Network InfluenceDiagram",
        {
            "net": "Network",
            "answer": "networks.answers.Answer",
            "joint": "networks.joints.Joint",
            "fitted": "networks.learning.FittedNetwork",
            "effect": "networks.causes.Effect",
            "influence": "InfluenceDiagram",
            "solution": "networks.influence.Solution",
        },
    ),
    "Graphs": Topic("structure", "learn_structure", {"graphs": "structure.posterior.GraphPosterior"}),
    "Chains and assimilation": Topic(
        "markov_chains assimilation",
        "MarkovChain assimilate",
        {
            "chain": "MarkovChain",
            "fitted": "chains.fitted.FittedChain",
            "run": "assimilation.run.Assimilation",
        },
    ),
    "Errors and warnings": Topic(
        "failed_checks",
        "CredentError ModelError DataError ShapeError UnknownNameError FitError ConvergenceWarning",
        {},
    ),
}
# Members that have no underscore because other parts of the package use them. Users do not.
INTERNAL = {
    "Assimilation": "continued filter history moment random_state watch",
    "Diagram": "direction edges nodes title width",
    "Distribution": "batch check draw event has_point_masses interval is_proper location_scale log_density "
    "log_kernel log_mass log_tails map nodes parameters placement requirements support typical "
    "up_to_a_constant domains event_is_placed is_drawn_in_steps parameter_ranks quantile_reach spelled usage",
    "Draws": "variables",
    "Effect": "terms",
    "FittedNetwork": "after",
    "Formula": "columns description extended new_groups read_new recipe",
    "GraphPosterior": "settings",
    "Network": "all_factors expected_counts require_nodes",
    "Posterior": "closed_forms history options problem saved standard_error statement tuning",
    "Regression": "variables",
    "States": "post",
}


def table(rows: Iterable[tuple[str, str]]) -> list[str]:
    escaped = [(name.replace("|", r"\|"), meaning.replace("|", r"\|")) for name, meaning in rows]
    return (
        ["| Name | Meaning |", "|---|---|", *(f"| `{a}` | {b} |" for a, b in escaped), ""] if escaped else []
    )


def first_paragraph(text: str) -> str:
    """As Markdown, in which a star outside backticks would start emphasis."""
    parts = " ".join(text.split("\n\n")[0].split()).split("`")
    return "`".join(part if at % 2 else part.replace("*", r"\*") for at, part in enumerate(parts))


def summary(name: str, thing: Any) -> str:
    text = inspect.getdoc(thing)
    # A dataclass that has no docstring is given its signature as one.
    if not text or text.startswith(f"{name}("):
        raise ValueError(f"{name} needs a docstring, a leading underscore, or a place in INTERNAL.")
    return first_paragraph(text)


def arguments(function: Any) -> str:
    """The signature without its types."""
    signature = inspect.signature(function)
    shown = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(signature.replace(parameters=shown, return_annotation=signature.empty))


def entries(name: str, thing: Any) -> Iterator[tuple[str, str]]:
    if inspect.ismodule(thing):
        for member, function in vars(thing).items():
            if getattr(function, "__module__", None) == thing.__name__ and not member.startswith("_"):
                yield from entries(f"{name}.{member}", function)
    elif isinstance(thing, PROPERTY) or Exception in getattr(thing, "__mro__", ()):
        yield name, summary(name, thing)
    else:
        yield name + arguments(thing), summary(name, thing)


def attributes(owner: type) -> list[str]:
    """Those that the class declares, or that its methods assign."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    targets = [n for n in ast.walk(tree) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    return [*inspect.get_annotations(owner), *(n.attr for n in targets if ast.unparse(n.value) == "self")]


def members(instance: str, owner: type, described: list[type]) -> list[str]:
    """A class's section. What it inherits from another that is described is not repeated."""
    title = owner.__name__
    parent = next((base for base in owner.__mro__[1:] if base in described), object)
    own = [b for b in owner.__mro__ if b.__module__.startswith("credent") and b not in parent.__mro__]

    def public(names: Iterable[str]) -> list[str]:
        hidden = {*INTERNAL.get(title, "").split(), *dir(parent)}
        return sorted({name for name in names if not name.startswith("_")} - hidden)

    rows: list[tuple[str, str]] = []
    held = public(name for base in own for name in attributes(base))
    for name in public(name for base in own for name in vars(base)):
        member = getattr(owner, name)
        is_static = isinstance(inspect.getattr_static(owner, name), classmethod | staticmethod)
        if callable(member) or (isinstance(member, PROPERTY) and inspect.getdoc(member)):
            rows += entries(f"{title if is_static else instance}.{name}", member)
        else:
            held = public([*held, name])
    about = summary(title, owner)
    if title in cr.__all__:
        about = f"`cr.{title}`. {about}"
    if parent is not object:
        about += f" It also has all of [`{parent.__name__}`](#{parent.__name__.lower()})."
    if held:
        about += f"\n\nAttributes: `{'`, `'.join(held)}`."
    return [f"### {title}", "", about, "", *table(rows)]


def option(parameter: Any) -> tuple[str, str]:
    flag = parameter.opts[0] if parameter.param_type_name == "option" else ""
    value = "" if getattr(parameter, "is_flag", False) else parameter.metavar or parameter.name.upper()
    default = f" Default: {parameter.default}." if parameter.default else ""
    return f"{flag} {value}".strip(), parameter.help + default


def link(page: str) -> str:
    heading = (PAGE.parent / f"{page}.md").read_text(encoding="utf-8").splitlines()[0]
    return f"[{heading.removeprefix('# ')}]({page}.md)"


def reference() -> str:
    paths = [path for topic in TOPICS.values() for path in topic.classes.values()]
    classes = {path: resolve_name(f"credent.{path}") for path in paths}
    contents = [f"- [{name}](#{name.lower().replace(' ', '-')})" for name in [*TOPICS, "The command"]]
    lines = ["# Reference", "", OPENING, "", *contents, ""]
    for heading, topic in TOPICS.items():
        lines += [f"## {heading}", "", f"See {'; '.join(map(link, topic.pages.split()))}.", ""]
        lines += table(
            row for name in topic.names.split() for row in entries(f"cr.{name}", getattr(cr, name))
        )
        for instance, path in topic.classes.items():
            lines += members(instance, classes[path], list(classes.values()))
    lines += ["## The command", "", f"See {link('command')}. Each of these also takes `--help`.", ""]
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        lines += [f"### credent {name}".strip(), "", first_paragraph(command.help), ""]
        lines += table(map(option, command.params))
    return "\n".join([*lines, "`python tools/make_reference.py` writes this page from the code.\n"])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
