"""Regression by formula, which builds an ordinary model. docs/formulas.md describes the language.

`syntax` reads the text. `transforms`, `design` and `response` turn a `table` into numbers, with `calculator`.
`defaults` settles a `recipe`, with `families` and `priors`, and `model` writes the recipe's model function.
`prepared` holds all that for one table, and `regression` fits it. Start there.
"""

from credent.formula.prepared import Formula
from credent.formula.regression import Regression, regress

__all__ = ["Formula", "Regression", "regress"]
