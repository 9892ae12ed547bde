"""The manual's table of limits has the numbers that the code has."""

import re
from pathlib import Path
from pkgutil import resolve_name

# In the order of the table's rows.
CONSTANTS = [
    "networks.files.formats:MOST_BYTES",
    "networks.files.draft:MOST_ENTRIES",
    "networks.files.draft:MOST_AXES",
    "networks.files.xml_tree:MOST_ELEMENTS",
    "networks.files.uai:_MOST_STATES",
    "contraction.elimination:MEMORY",
    "networks.models:_MOST_ENTRIES",
    "networks.learning:MOST_CELLS",
    "networks.picture:_MOST_STATES",
    "networks.adjustment:MOST_SETS",
    "networks.causes:MOST_CELLS",
    "networks.policies:MOST_TRIALS",
    "structure.data:MOST_VARIABLES",
    "structure.exact:MOST_NODES",
    "structure.data:MOST_LEVELS",
    "structure.prior:MOST_PARENTS",
    "formula.syntax:_LONGEST",
    "formula.syntax:_MOST_CROSSINGS",
    "formula.design:_MOST_COLUMNS",
    "formula.design:_MOST_ENTRIES",
    "formula.transforms:_MOST_BASIS_FUNCTIONS",
    "formula.response:_MOST_CATEGORIES",
    "compiler.writer:_LARGEST_ARRAY",
    "engines.nuts:MAX_DEPTH",
    "engines.modes:MOST_DENSE_COORDINATES",
    "fitting.methods.by_gaussian:_MOST_FULL_RANK_COORDINATES",
    "results.datatree:MOST_DERIVED_VALUES",
    "fitting.completion:MOST_VALUES_DRAWN_AT_ONCE",
    "partitioned.reducing:MOST_DISTINCT_ROWS",
    "planning.sequences.gaussian:_MOST_ELEMENTS_IN_A_STATE",
    "results.states:_MOST_COVARIANCES",
    "dynamics.stiff:_MOST_STATES",
    "chains.long_run:_MOST_STATES_MIXED",
    "chains.fitted:_MOST_STATES",
    "chains.sparse_elimination:_MOST",
    "chains.matrices:_MOST_NUMBERS",
    "assimilation.localisation:MOST_PAIRS",
    "plots.kinds:_MOST_PANELS",
    "plots.states:_MOST_PANELS",
]


def test_each_stated_limit_is_the_codes():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = [int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", page)]
    in_code = {name: resolve_name(f"credent.{name}") for name in CONSTANTS}
    assert dict(zip(CONSTANTS, stated, strict=True)) == in_code
