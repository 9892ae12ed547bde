"""The quick form of `fuzz.py`."""

import sys

import pytest
from fuzz import SUBJECTS, fuzz


@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory needs Linux.")
def test_spoiled_files_are_refused_or_read_rightly():
    tally, faults = fuzz(list(SUBJECTS), share=0.025)
    assert not faults, "\n".join(faults)
    assert all(tally[subject, "refused"] and tally[subject, "read"] for subject in SUBJECTS)
