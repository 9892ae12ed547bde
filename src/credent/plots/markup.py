"""Filling in the HTML and SVG templates. Every value is escaped, so users' text stays text."""

import re
from contextlib import AbstractContextManager
from typing import Any

import jinja2

from credent.quiet import ignoring

# XML cannot hold most of these even when they are escaped, and UTF-8 cannot hold a lone surrogate.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def showable(text: str) -> str:
    """The text, with its control characters spelled out."""
    return _UNSHOWABLE.sub(lambda found: repr(found[0])[1:-1], text)


def shortened(text: str, length: int) -> str:
    """One line of at most this length. The middle goes, since names that are alike differ at an end."""
    text = showable(" ".join(text.splitlines()))
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"


def any_script() -> AbstractContextManager[None]:
    """For measuring text that a browser will draw, when it does not matter what Matplotlib's font lacks.

    It admits one thread at a time, as Matplotlib needs, so enter it before changing Matplotlib's settings.
    """
    return ignoring(UserWarning, "Glyph .* missing from|Matplotlib currently does not support")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("credent.plots"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: round(value, 2) if isinstance(value, float) else value,
)


def render(template: str, **values: Any) -> str:
    return showable(_TEMPLATES.get_template(template).render(values))
