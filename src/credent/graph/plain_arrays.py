"""Notes the plain arrays that enter a graph, whose shapes are the only clue to where they came from."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_shapes: ContextVar[set[tuple[int, ...]] | None] = ContextVar("plain arrays", default=None)


@contextmanager
def shapes_of_plain_arrays() -> Iterator[set[tuple[int, ...]]]:
    shapes: set[tuple[int, ...]] = set()
    token = _shapes.set(shapes)
    try:
        yield shapes
    finally:
        _shapes.reset(token)


def note_plain_array(array: Any) -> None:
    shapes = _shapes.get()
    if shapes is not None:
        shapes.add(array.shape)
