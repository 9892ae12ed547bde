"""Hugin's NET language, for discrete nodes, decisions and utilities."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from credent.networks.files.blocks import Block, blocks, statement_place, unquoted, without_comments
from credent.networks.files.draft import Draft, row_texts

_STRINGS_AND_COMMENTS = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"?|%[^\n]*+')
_CLASS = re.compile(r"\s*+class\s++(\w++)\s*+\{((?:[^{};]*+;)*+)")
_WORD = re.compile(r'"[^"]*+"|[^\s(),"]++')
_KINDS = {"node": "chance", "decision": "decision", "utility": "utility"}
# A potential with no data is uniform, but one with any other attribute has more likely lost its keyword.
_BESIDE_DATA = ("experience", "fading", "model_nodes", "samples_per_interval")
_NO_BRACKETS = str.maketrans("(),", "   ")


def read(text: str, draft: Draft) -> None:
    text = without_comments(text, _STRINGS_AND_COMMENTS)
    if (wrapper := _CLASS.match(text)) and text.rstrip().endswith("}"):
        text = "\n" * wrapper[0].count("\n") + text[wrapper.end() :].rstrip()[:-1]
        draft.name = wrapper[1]
    potentials = []
    for block in blocks(text, draft):
        words = [block.keyword, *block.heading.split()]
        keyword, *names = words[1:] if words[0] == "discrete" and words[1:] else words
        if keyword == "potential":
            potentials.append(block)
        elif keyword in _KINDS and len(names) == 1:
            states = [] if keyword == "utility" else _states(_attributes(block, draft))
            draft.declare(unquoted(names[0]), states, block.place, _KINDS[keyword])
        elif keyword == "net":
            draft.name = unquoted(_attributes(block, draft).get("name", "").strip())
        else:
            raise draft.error(
                block.place,
                f"cannot read '{' '.join(words)[:60]}'. Only discrete nodes, decisions, utilities and their "
                "potentials can be read, in a whole file with one network.",
            )
    for block in potentials:
        _read_potential(block, draft)


def _attributes(block: Block, draft: Draft) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for number, statement in enumerate(block.body.split(";")):
        name, equals, value = statement.partition("=")
        name = name.strip()
        if bool(name) != bool(equals) or (name in attributes and name in ("states", "data")):
            complaint = f"expected one 'name = value;' for each attribute, but found {name[:40]!r}."
            raise draft.error(statement_place(block, number), complaint)
        attributes[name] = value
    return attributes


def _states(attributes: dict[str, str]) -> list[str]:
    """The labels. Hugin may leave them all empty, and give numbers, intervals or truth values instead."""
    labels = [
        re.sub(r'\\(["\\])', r"\1", unquoted(word)) for word in _WORD.findall(attributes.get("states", ""))
    ]
    if any(labels):
        return labels
    values = _WORD.findall(attributes.get("state_values", ""))
    if attributes.get("subtype", "").strip() == "boolean":
        return ["false", "true"]
    if attributes.get("subtype", "").strip() == "interval":
        return [f"{low} - {high}" for low, high in itertools.pairwise(values)]
    return values or [str(state) for state in range(len(labels))]


def _read_potential(block: Block, draft: Draft) -> None:
    before, _, after = block.heading.partition("|")
    nodes, parents = ([unquoted(word) for word in _WORD.findall(side)] for side in (before, after))
    if len(nodes) != 1:
        raise draft.error(block.place, "a potential needs one node, as in 'potential (Node | Parent Other)'.")
    node, attributes = nodes[0], _attributes(block, draft)
    shape = draft.connect(node, parents, block.place)
    if draft.kinds[node] == "decision":
        return
    what, is_chance = f"the table of '{node}'", draft.kinds[node] == "chance"
    if "data" in attributes:
        table = draft.numbers(attributes["data"].translate(_NO_BRACKETS), shape, what, block.place)
    elif "model_data" in attributes:
        raise draft.error(
            block.place, f"{what} is only an expression. Have Hugin generate it, and save again."
        )
    elif other := set(attributes) - {"", *_BESIDE_DATA}:
        raise draft.error(block.place, f"{what} has {min(other)[:40]!r}, but no 'data'. Check the spelling.")
    else:
        table = np.full(shape, float(is_chance))
    # Hugin takes counts in place of probabilities. Fractions that miss 1 are far more likely to be a slip.
    if is_chance and (table == table.round()).all() and 0 <= table.min() <= table.max() < 2**53:
        table /= table.sum(axis=-1, keepdims=True).clip(min=1)
    draft.tables[node] = table


def _nested(table: np.ndarray) -> str:
    texts = row_texts(table)
    for size in reversed(table.shape[:-1]):
        texts = ["(" + ")\n    (".join(texts[at : at + size]) + ")" for at in range(0, len(texts), size)]
    return f"({texts[0]})"


def write(draft: Draft, note: str) -> Iterator[str]:
    if note:
        yield f"% {note}"
    yield f'net\n{{\n  name = "{draft.name}";\n}}'
    keywords = {kind: keyword for keyword, kind in _KINDS.items()}
    for node, kind in draft.kinds.items():
        labels = " ".join(f'"{state}"' for state in draft.states.get(node, ()))
        yield f"{keywords[kind]} {node}\n{{\n" + (f"  states = ({labels});\n}}" if labels else "}")
    for node, parents in draft.parents.items():
        yield f"potential ({node} | {' '.join(parents)})\n{{" if parents else f"potential ({node})\n{{"
        yield f"  data = {_nested(draft.tables[node])};\n}}" if node in draft.tables else "}"
