"""A whole fit, with the model's code and the fixed kernels both built for older processors.

`test_compiler` and `test_vector_math` check single programs at every width. A feature is switched off for a
whole process, so this runs in a child.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from credent.compiler import jit

FIT = """
import os, re, sys
import llvmlite.binding as llvm
import numpy as np
from monte_carlo import assert_matches_grid, grid_weights
import credent as cr
from credent.compiler import jit
from credent.compiler.native import kernel

@kernel
def double(values):
    for at in range(len(values)):
        values[at] *= 2.0

def checked(machine, module, emit=llvm.TargetMachine.emit_object):
    assert not re.search(sys.argv[1], machine.emit_assembly(module.clone()))
    print("built")
    return emit(machine, module)

@cr.model
def slope(m, x):
    m.b = cr.Normal(0, sd=2, shape=2)
    m.y = cr.Bernoulli(logit=m.b[0] + m.b[1] * x)

rng = np.random.default_rng(1)
x = rng.normal(size=101)
y = rng.random(101) < 1 / (1 + np.exp(-x))
grid = np.stack(np.meshgrid(np.linspace(-2, 2, 61), np.linspace(-1, 3.5, 61)), -1).reshape(-1, 2)
logits = grid @ [np.ones(101), x]
weights = grid_weights(logits @ y - np.logaddexp(0, logits).sum(1) - (grid**2).sum(1) / 8)
post = slope(x=x).given(y=y).fit("nuts", seed=1)
assert post.diagnostics.ok
for at in range(2):
    assert_matches_grid(post["b"][..., at], grid[:, at], weights)
print(jit.host().width)

# A cached kernel would not be built, so one more is, whose instructions are read.
os.environ["CREDENT_CACHE_DIR"], llvm.TargetMachine.emit_object = sys.argv[2], checked
double(values := np.ones(37))
assert (values == 2).all()
"""


@pytest.mark.parametrize(
    ("disabled", "widest", "registers"), [("avx512", 4, r"%zmm"), ("avx,fma", 2, r"%[yz]mm|\bv(mul|add)pd")]
)
def test_a_whole_fit_matches_quadrature(disabled, widest, registers, tmp_path):
    (script := tmp_path / "fit.py").write_text(FIT)
    environment = os.environ | {
        "CREDENT_DISABLE_FEATURES": disabled,
        "PYTHONPATH": str(Path(__file__).parent),
    }
    command = [sys.executable, script, registers, tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.split() == [str(min(widest, jit.host().width)), "built"], done.stderr
    assert not done.returncode, done.stderr
