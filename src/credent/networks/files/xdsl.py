"""GeNIe's XDSL: table, deterministic and noisy-MAX nodes, decisions, utilities and their weighted sums."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from credent.networks.files.draft import Draft, reverse_parents, row_texts, table_of_maximum
from credent.networks.files.xml_tree import line, text_of
from credent.networks.graphs import parents_first
from credent.networks.validation import ROUNDING

_KINDS = {
    "cpt": "chance",
    "deterministic": "chance",
    "noisymax": "chance",
    "decision": "decision",
    "utility": "utility",
}
_WRITER = "Credent for aGrUM"


def read(root: Element, draft: Draft, for_pyagrum: bool | None) -> None:
    draft.name = root.get("id", "")
    if for_pyagrum is None:
        for_pyagrum = any("aGrUM" in genie.get("app", "") for genie in root.iterfind("extensions/genie"))
    if root.find("dynamic") is not None:
        raise draft.error(line(root), "this is a dynamic network. Unroll it in GeNIe, and save the result.")
    elements = [element for element in root.iterfind("nodes/*") if element.tag != "mau"]
    for element in elements:
        node = element.get("id", "")
        if element.tag not in _KINDS:
            complaint = (
                f"'{node}' is a <{element.tag}> node. Change its type to a general chance node in GeNIe."
            )
            raise draft.error(line(element), complaint)
        states = [state.get("id", "") for state in element.findall("state")]
        draft.declare(node, states, line(element), _KINDS[element.tag])
    for element in elements:
        node, place = element.attrib["id"], line(element)
        shape = draft.connect(node, text_of(element, "parents", draft).split(), place)
        if element.tag == "deterministic":
            draft.tables[node] = _deterministic(element, shape, draft)
        elif element.tag == "noisymax":
            draft.tables[node] = _noisy_max(element, shape, draft)
        elif element.tag == "utility":
            draft.tables[node] = _numbers(element, "utilities", shape, draft)
        elif element.tag == "cpt" and for_pyagrum:
            stored_shape = (*shape[-2::-1], shape[-1])
            draft.tables[node] = reverse_parents(_numbers(element, "probabilities", stored_shape, draft))
        elif element.tag == "cpt":
            draft.tables[node] = _numbers(element, "probabilities", shape, draft)
    _weigh_utilities(root.findall("nodes/mau"), draft)


def _numbers(element: Element, tag: str, shape: tuple[int, ...], draft: Draft) -> np.ndarray:
    what = f"<{tag}> of '{element.get('id')}'"
    return draft.numbers(text_of(element, tag, draft), shape, what, line(element))


def _deterministic(element: Element, shape: tuple[int, ...], draft: Draft) -> np.ndarray:
    node, results = element.attrib["id"], text_of(element, "resultingstates", draft).split()
    if len(results) != (rows := math.prod(shape[:-1])):
        raise draft.error(line(element), f"'{node}' needs {rows} resulting states, but has {len(results)}.")
    positions = {state: draft.state_position(node, state, line(element)) for state in dict.fromkeys(results)}
    table = np.zeros((rows, shape[-1]))
    table[np.arange(rows), [positions[state] for state in results]] = 1
    return table.reshape(shape)


def _noisy_max(element: Element, shape: tuple[int, ...], draft: Draft) -> np.ndarray:
    """The parameters are what each state of each parent gives by itself, and then the leak.

    They follow the order of <strengths>, not of the parent's states. The node's first state is its highest.
    """
    node, sizes = element.attrib["id"], shape[:-1]
    strengths = _numbers(element, "strengths", (sum(sizes),), draft)
    rows = _numbers(element, "parameters", (sum(sizes) + 1, shape[-1]), draft)
    if rows.min() < 0 or rows.max() > 1 + ROUNDING or np.abs(rows.sum(axis=1) - 1).max() > ROUNDING:
        raise draft.error(line(element), f"each column of the parameters of '{node}' must sum to 1.")
    cumulative = np.cumsum(rows[:, ::-1], axis=1)
    cumulative /= cumulative[:, -1:]
    causes, start = [], 0
    for parent, size in zip(draft.parents[node], sizes, strict=True):
        order = strengths[start : start + size]
        if sorted(order) != list(range(size)):
            complaint = f"the strengths of '{node}' must list each state of '{parent}' once, counting from 0."
            raise draft.error(line(element), complaint)
        causes.append(cumulative[start + np.argsort(order)])
        start += size
    return table_of_maximum(causes, cumulative[-1])[..., ::-1]


def _weigh_utilities(sums: list[Element], draft: Draft) -> None:
    """Multiply each utility by the weight that it has in the <mau> nodes, which GeNIe lists parents first."""
    utilities = [node for node, kind in draft.kinds.items() if kind == "utility"]
    terms: dict[str, list[tuple[str, float]]] = {node: [] for node in utilities}
    for element in sums:
        node, parts = element.get("id", ""), text_of(element, "parents", draft).split()
        if element.find("weights") is None or node in terms or not terms.keys() >= set(parts):
            raise draft.error(
                line(element), f"'{node}' can be read only as a new, weighted sum of earlier utilities."
            )
        terms[node] = list(
            zip(parts, _numbers(element, "weights", (len(parts),), draft).tolist(), strict=True)
        )
    # A node that no later one uses counts once in the total.
    weights: dict[str, float] = {}
    for node in reversed(terms):
        weight = weights.setdefault(node, 1.0)
        for part, factor in terms[node]:
            weights[part] = weights.get(part, 0.0) + weight * factor
    # The diagram refuses a utility that has overflowed.
    with np.errstate(all="ignore"):
        for utility in utilities:
            draft.tables[utility] *= weights[utility]


def write(draft: Draft, note: str, for_pyagrum: bool) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    if note:
        yield f"<!-- {note} -->"
    yield f'<smile version="1.0" id="{draft.name}" numsamples="10000">\n<nodes>'
    levels: dict[str, int] = {}
    for node in parents_first(draft.parents):
        parents, kind = draft.parents[node], draft.kinds[node]
        levels[node] = 1 + max((levels[parent] for parent in parents), default=-1)
        tag = "cpt" if kind == "chance" else kind
        yield f'  <{tag} id="{node}">'
        yield from (f'    <state id="{state}" />' for state in draft.states.get(node, ()))
        if parents:
            yield f"    <parents>{' '.join(parents)}</parents>"
        if kind != "decision":
            table, numbers = draft.tables[node], "probabilities" if kind == "chance" else "utilities"
            stored = reverse_parents(table) if for_pyagrum and kind == "chance" else table
            yield f"    <{numbers}>{' '.join(row_texts(stored))}</{numbers}>"
        yield f"  </{tag}>"
    app = _WRITER if for_pyagrum else "Credent"
    yield f'</nodes>\n<extensions>\n<genie version="1.0" app="{app}" name="{draft.name}">'
    filled = dict.fromkeys(levels.values(), 0)
    for node, level in levels.items():
        left, top = 20 + 130 * filled[level], 20 + 90 * level
        filled[level] += 1
        yield (
            f'  <node id="{node}"><name>{node}</name><interior color="e5f6f7" /><outline color="000080" />'
            f'<font color="000000" name="Arial" size="8" />'
            f"<position>{left} {top} {left + 110} {top + 50}</position></node>"
        )
    yield "</genie>\n</extensions>\n</smile>"
