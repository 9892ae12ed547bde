"""Running a job in a process of its own, in the right environment."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from contenders import Job
from posteriors import Arrays

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Outcome:
    fits: list[tuple[dict, Arrays]]  # The facts and the draws of each fit that finished.
    problem: str | None  # Why the rest did not, unless it was only that the budget ran out.


def run(job: Job, data: Arrays, peer_python: Path | None, pytensor_cache: Path | None = None) -> Outcome:
    python, environment = sys.executable, dict(os.environ)
    if job.contender != "credent":
        python = peer_python
        environment.setdefault("OPENBLAS_NUM_THREADS", "1")  # The chains already fill the cores.
    if pytensor_cache:
        flags = environment.get("PYTENSOR_FLAGS", "")
        environment["PYTENSOR_FLAGS"] = f"{flags},base_compiledir={pytensor_cache}".lstrip(",")
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(asdict(job)))
        np.savez(folder / "data.npz", **data)
        started = time.time()
        process = subprocess.run(
            [python, HERE / "worker.py", folder], env=environment, capture_output=True, text=True
        )
        prepared, fits = (folder / "prepared").exists(), []
        for seed in job.seeds:
            if (path := folder / f"{seed}.json").exists():
                facts = json.loads(path.read_text())
                facts["since_start"] = facts.pop("finished") - started
                fits.append((facts, dict(np.load(path.with_suffix(".npz")))))
    if process.returncode == 0 or len(fits) == len(job.seeds):
        return Outcome(fits, None)
    if "Timeout (" in process.stderr:  # What the worker's watchdog prints.
        when = f"at {job.limit:g} s" if prepared else "compiling"
        return Outcome(fits, f"timed out {when}")
    print(process.stderr, file=sys.stderr)
    last_line = process.stderr.strip().rpartition("\n")[2]
    return Outcome(fits, f"failed: {last_line or f'exit status {process.returncode}'}")


class ColdStarts:
    """Times a process from its start to draws in hand, with the library's own code built but no model cached.

    Only PyTensor keeps compiled models on disk. It gets a private cache that has seen one other model, which
    spares it what a user builds only once after installing.
    """

    def __init__(self, peer_python: Path | None, scratch: Path):
        self.peer_python = peer_python
        self.scratch = scratch

    def seconds(self, job: Job, data: Arrays, primer: Job, primer_data: Arrays) -> list[float]:
        primed = self.scratch / f"{job.contender}-{primer.posterior}"
        if not primed.exists():
            primed.mkdir()
            run(primer, primer_data, self.peer_python, primed)
        times = []
        for seed in job.seeds:
            cache = shutil.copytree(primed, self.scratch / "cache")
            outcome = run(replace(job, seeds=(seed,)), data, self.peer_python, cache)
            times += [facts["since_start"] for facts, _ in outcome.fits]
            shutil.rmtree(cache)
        return times


def peers_environment() -> Path:
    """The Python of `.venv-peers`, which is made on first use and again when the requirements change."""
    home, requirements = HERE.parent / ".venv-peers", HERE / "requirements.txt"
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    installed = home / requirements.name
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing the peers in {home}.", file=sys.stderr)
        subprocess.run([recent_python(), "-m", "venv", home], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "-r", requirements]
        subprocess.run(install, check=True, stdout=sys.stderr)
        shutil.copy(requirements, installed)
    return python


def recent_python() -> str:
    check = "import sys; sys.exit(sys.version_info < (3, 12))"
    # pyenv's shims on PATH run only the selected version, so look among its others too.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.1[2-9]*/bin/python")
    for name in (sys.executable, "python3.13", "python3.12", "python3", *sorted(pyenv, reverse=True)):
        path = shutil.which(name)
        if path and subprocess.run([path, "-c", check], capture_output=True).returncode == 0:
            return path
    sys.exit(
        "The peers need Python 3.12 or later, and none is on PATH. Add one, or install "
        "benchmarks/requirements.txt in an environment and pass its Python as --peer-python."
    )
