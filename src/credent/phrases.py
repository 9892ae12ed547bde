"""Users' names and labels, as messages and printed results show them."""

from collections.abc import Iterable
from itertools import islice


def first_few(items: Iterable[object], most: int) -> str:
    """A list such as "a, b, c", which ends in ", ..." if there are more than `most`."""
    texts = list(map(str, islice(items, most + 1)))
    return ", ".join(texts[:most] + ["..."] * (len(texts) > most))


def printable(label: object) -> str:
    """Names come from files, and must not steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))
