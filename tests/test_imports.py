"""import-linter checks the direction of imports, but cannot follow the names in `credent.upward`."""

import pytest

from credent import upward


@pytest.mark.parametrize("name", upward.HOMES)
def test_every_call_upward_has_a_home(name):
    assert callable(getattr(upward, name))
