"""Ensemble and particle filters for a simulator that is any Python function. Start at `starting.py`.

What users pass: `settings`, `schedule`, `readings`, `parameters`, `checks`.
One step: `cycle`, which corrects the ensemble by `analyses`, or by `localisation` and its `local_kernel`.
What users hold: `run`, with its verdict from `tracking`, and `files`.
"""

from credent.assimilation.run import Assimilation
from credent.assimilation.starting import assimilate

__all__ = ["Assimilation", "assimilate"]
