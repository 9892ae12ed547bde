"""An exact posterior's marginals and evidence as data: families from a fixed list, and their parameters."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.errors import DataError, ModelError
from credent.graph.node import data
from credent.results.draws import Variable
from credent.results.file_arrays import ArrayReader, ArrayWriter
from credent.results.file_record import FormsEntry, LawEntry
from credent.results.posterior import Posterior

# The families that are nothing but their parameters.
_PLAIN = {
    family.__name__: family
    for family in (
        d.Beta,
        d.Dirichlet,
        d.Gamma,
        d.InverseGamma,
        d.MultivariateNormal,
        d.Normal,
        d.StudentT,
        d.Uniform,
    )
}
_FAMILIES = {*_PLAIN, "Finite", "Mixture", "Truncated"}


@dataclass(frozen=True)
class SavedForms:
    """It answers as the saved `ClosedForms` did. `evidence` is a number, or why there is none."""

    marginals: dict[str, Distribution]
    evidence: float | str

    def marginal(self, name: str) -> Distribution | None:
        return self.marginals.get(name)

    def log_evidence(self) -> float:
        if isinstance(self.evidence, str):
            raise ModelError(self.evidence)
        return self.evidence


def _parts(law: Distribution) -> list[Distribution]:
    return getattr(law, "parts", [])


def _can_be_written(law: Distribution) -> bool:
    return type(law).__name__ in _FAMILIES and all(map(_can_be_written, _parts(law)))


def _written(law: Distribution, arrays: ArrayWriter) -> dict[str, Any]:
    return {
        "family": type(law).__name__,
        "parameters": {name: arrays.put(node.value) for name, node in law.parameters.items()},
        "parts": [_written(part, arrays) for part in _parts(law)],
        "is_stacked": getattr(law, "absorbs_axis", False),
        "values": arrays.put(law.values) if isinstance(law, d.Finite) else None,
    }


def _read(entry: LawEntry, arrays: ArrayReader) -> Distribution:
    family, parts = entry["family"], [_read(part, arrays) for part in entry["parts"]]
    parameters = {name: data(arrays.get(reference)) for name, reference in entry["parameters"].items()}
    if family not in _FAMILIES:
        raise DataError(f"The file holds a distribution of the unknown family {family!r}. Upgrade Credent.")
    if family == "Finite":
        return d.Finite.over(arrays.get(entry["values"]), parameters["p"])
    if family == "Mixture":
        return d.Mixture(parameters["weights"], parts[0] if entry.get("is_stacked") else parts)
    if family == "Truncated":
        return d.Truncated(parts[0], parameters.get("lower"), parameters.get("upper"))
    # The constructors take the users' spellings, and these are the parameters that they arrive at.
    law = object.__new__(_PLAIN[family])
    Distribution.__init__(law, parameters, {})
    return law


def put_forms(post: Posterior, arrays: ArrayWriter) -> dict[str, Any] | None:
    if post.closed_forms is None:
        return None
    try:
        evidence: float | str = post.closed_forms.log_evidence()
    except ModelError as error:
        evidence = str(error)
    laws = {name: post.closed_form(name) for name in post}
    return {
        "evidence": evidence,
        "marginals": {
            name: _written(law, arrays) for name, law in laws.items() if law and _can_be_written(law)
        },
    }


def get_forms(
    entry: FormsEntry | None, arrays: ArrayReader, variables: Mapping[str, Variable]
) -> SavedForms | None:
    if entry is None:
        return None
    marginals = {name: _read(law, arrays) for name, law in entry["marginals"].items()}
    for name, law in marginals.items():
        # Parameters that do not belong together fail here. A mean may be refused for good reasons too.
        with suppress(ModelError):
            np.broadcast_to(law.mean(), variables[name].shape)
    return SavedForms(marginals, entry["evidence"])
