"""What a checkpoint knows its fit by: digests of the model and the data, and the options."""

import dataclasses
import hashlib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from credent.graph.node import Node, ancestors
from credent.graph.routine import Routine
from credent.language.statement import Statement
from credent.options import Options

# The others say where a fit runs and what it shows or keeps, and change no draw.
_DECISIVE = ("method", "draws", "chains", "seed", "rewrite", "repair", "target_accept", "max_depth", "device")


def _graph(roots: list[Node]) -> list[Any]:
    place = {node: at for at, node in enumerate(ancestors(roots))}
    rows = [
        (node.op, node.shape, [place[arg] for arg in node.args], node.value if node.is_data else node.attr)
        for node in place
    ]
    return [rows, [place[root] for root in roots]]


def _pieces(value: Any) -> Iterable[Any]:
    """Bytes that are the same in every process. Other objects count only through the graph they shape."""
    if isinstance(value, np.ndarray):
        yield f"{value.dtype.str}{value.shape}".encode()
        is_text = value.dtype.kind == "O"
        yield repr(value.tolist()).encode() if is_text else np.ascontiguousarray(value).reshape(-1).view("u1")
    elif isinstance(value, Routine):
        yield from _pieces(_graph([*value.inputs, value.output]))
    elif isinstance(value, Mapping):
        yield from _pieces(sorted(value.items(), key=lambda item: str(item[0])))
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _pieces(item)
    elif dataclasses.is_dataclass(value):
        yield from _pieces([getattr(value, field.name, None) for field in dataclasses.fields(value)])
    else:
        is_plain = value is None or isinstance(value, str | bytes | slice | numbers.Number | np.generic)
        yield f"{value if is_plain else type(value).__name__};".encode()


def digest_of(value: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece)
    return digest.hexdigest()


def identity_of(statement: Statement, options: Options) -> dict[str, str]:
    """Data comes before the model, whose graph holds the data too."""
    items = statement.joint.declarations.values()
    terms = [item.distribution.log_density(item.node) if item.distribution else item.node for item in items]
    observed = {name: seen.values for name, seen in statement.observations.items()}
    return {
        "data": digest_of([statement.inputs, observed, statement.interventions]),
        "model": digest_of([[(item.name, item.is_factor) for item in items], _graph(terms)]),
        **{name: str(getattr(options, name)) for name in _DECISIVE},
        **{
            name: str(value)
            for name, value in options.extras.items()
            if isinstance(value, str | numbers.Real)
        },
    }
