"""A posterior as strict JSON, for other programs."""

import json
import math
from typing import Any


def to_json(posterior: Any) -> str:
    diagnostics = posterior.diagnostics
    document = {
        "method": posterior.method,
        "diagnostics": {
            "ok": bool(diagnostics.ok),
            "interrupted": bool(diagnostics.interrupted),
            "divergences": int(diagnostics.divergences),
            "problems": list(diagnostics.problems),
        },
        "timings": dict(posterior.timings),
        "summary": {
            str(element): {column: _finite_or_none(value) for column, value in row.items()}
            for element, row in posterior.summary().to_dict(orient="index").items()
        },
    }
    return json.dumps(document, indent=2, allow_nan=False)


def _finite_or_none(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
