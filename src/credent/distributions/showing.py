"""Parameters in a few characters, for printing a distribution and for its error messages."""

from typing import Any

import numpy as np

from credent.graph.node import Node


def show(value: Any) -> str:
    if not isinstance(value, Node):
        return (
            f"<array of shape {value.shape}>"
            if np.size(value) > 12 and hasattr(value, "shape")
            else repr(value)
        )
    if value.op == "variable":
        return value.attr
    if not value.is_data or value.size > 12:
        return f"<{'array' if value.is_data else 'expression'} of shape {value.shape}>"
    if value.kind != "float":
        return repr(value.value.tolist())
    text = np.array2string(value.value, separator=", ", formatter={"float": "{:.6g}".format})
    return " ".join(text.split())


def show_keywords(keywords: dict[str, Any]) -> str:
    return ", ".join(f"{name}={show(value)}" for name, value in keywords.items())
