#!/usr/bin/env python3
"""Installs Credent as users do, outside the checkout, and runs the main job from a read-only install.

    python tools/check_install.py 3.11 3.13     # versions, or the paths of interpreters

On each Python it installs the built wheel, and the last commit from a git URL. On the first it also installs
the oldest dependencies that pyproject.toml allows, and fits with no home folder to write to. It needs uv and
git.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TABLE = ROOT / "examples" / "life_expectancy.csv"
FORMULA = "life_expectancy ~ center(year) + (center(year) | country)"
FIT = ("fit", FORMULA, TABLE, "--seed", 1, "--report", "fit.html", "--save", "fit.nc")
NETWORK = """variable Ill { type discrete [2] { yes, no }; } variable Test { type discrete [2] { pos, neg }; }
probability (Ill) { table 0.05 0.95; } probability (Test | Ill) { (yes) 0.99 0.01; (no) 0.03 0.97; }"""
# The prior is so wide that the posterior means are those of least squares.
MODEL = """
import sys
import credent as cr

@cr.model
def line(m, x):
    m.a = cr.Cauchy(0, scale=1000)
    m.b = cr.Cauchy(0, scale=1000)
    m.y = cr.Normal(m.a + m.b * x, sd=1)

post = line(x=[-1, 0, 1]).given(y=[1, 3, 5]).fit("nuts", seed=1)
assert cr.__file__.startswith(sys.prefix), cr.__file__
assert post.diagnostics.ok and abs(post.mean("a") - 3) < 0.1 and abs(post.mean("b") - 2) < 0.1, post
"""
# Between them, these use the dependencies that the commands do not.
MORE = """
import pandas as pd
post.save("line.nc")
assert abs(cr.load("line.nc", line).predict(x=[2], seed=1).mean("y")[0] - 7) < 0.3
post.loo(), post.summary(), post.to_datatree(), line(x=[1]).graph().save("plates.svg")
pd.DataFrame({"x": range(9), "y": [0, 1, 3, 2, 5, 4, 7, 9, 8]}).to_parquet("line.parquet")
cr.regress("y ~ bs(x, df=3)", "line.parquet", seed=1)
"""


def run(*command: object, cwd: Path = ROOT, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    require(not done.returncode, f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(complaint)


def built_wheel(folder: Path) -> Path:
    """uv builds the wheel from the sdist. Each must hold the files that git tracks, and no others."""
    run("uv", "build", "--out-dir", folder)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    tracked = set(run("git", "ls-files").splitlines())
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {f"src/{name}" for name in archive.namelist() if ".dist-info/" not in name}
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    package = {name for name in tracked if name.startswith("src/")}
    require(in_wheel == package, f"The wheel and git differ in {sorted(in_wheel ^ package)}.")
    require(in_sdist == tracked, f"The sdist and git differ in {sorted(in_sdist ^ tracked)}.")
    print(f"The wheel has the package's {len(in_wheel)} files, and the sdist the project's {len(in_sdist)}.")
    return wheel


def listing(folder: Path) -> set[tuple[Path, int, int]]:
    return {(path, (status := path.lstat()).st_size, status.st_mtime_ns) for path in folder.rglob("*")}


@contextmanager
def read_only(folder: Path) -> Iterator[None]:
    """Permissions do not bind root, so the listing is compared too. Files are links to uv's own copies."""
    before = listing(folder)
    folders = [folder, *(path for path, *_ in before if path.is_dir() and not path.is_symlink())]
    for path in folders:
        path.chmod(0o555)
    try:
        yield
    finally:
        for path in folders:
            path.chmod(0o755)
    changed = sorted({str(path) for path, *_ in before ^ listing(folder)})
    require(not changed, f"Running changed the install: {changed[:10]}")


def user_environment(home: Path, scratch: Path) -> dict[str, str]:
    """Python keeps its own bytecode elsewhere, since as root it would write it into the install."""
    kept = {name: os.environ[name] for name in ("PATH", "OPENBLAS_NUM_THREADS") if name in os.environ}
    return kept | {"HOME": str(home), "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}


def main_job(scripts: Path, work: Path, env: dict[str, str]) -> None:
    def credent(*arguments: object) -> str:
        return run(scripts / "credent", *arguments, cwd=work, env=env)

    work.mkdir()
    printed = credent(*FIT)
    require("Checks passed" in printed, f"The fit printed:\n{printed}")
    require("Checks passed" in (work / "fit.html").read_text("utf-8"), "The report has no verdict.")
    (work / "new.csv").write_text("country,year\nPeru,2010\n")
    require("life_expectancy_mean" in credent("predict", "fit.nc", "new.csv"), "There is no prediction.")
    (work / "test.bif").write_text(NETWORK)
    answer = json.loads(credent("query", "test.bif", "Ill", "--given", "Test=pos", "--json"))
    require("0.63461538" in str(answer), f"The query gave {answer}.")
    run(scripts / "python", "-c", MODEL + MORE, cwd=work, env=env)


def check(python: str, source: list[object], scratch: Path, is_homeless_too: bool = False) -> None:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        install, work = Path(name) / "install", Path(name) / "work"
        run("uv", "venv", "--python", python, install, cwd=scratch)
        run("uv", "pip", "install", "--python", install, *source, cwd=scratch)
        with read_only(install):
            main_job(install / "bin", work, user_environment(scratch / "home", scratch))
            if is_homeless_too:
                # No folder can be made inside a file, even by root.
                homeless = user_environment(work / "new.csv", scratch)
                run(install / "bin" / "credent", *FIT, cwd=work, env=homeless)
    print(f"Python {python}: the main job runs from {' '.join(map(str, source))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pythons", nargs="+")
    first, *_ = pythons = parser.parse_args().pythons
    with tempfile.TemporaryDirectory(prefix="credent-install-") as name:
        scratch = Path(name)
        wheel = built_wheel(scratch / "dist")
        for python in pythons:
            check(python, [wheel], scratch, is_homeless_too=python == first)
            check(python, [f"git+{ROOT.as_uri()}"], scratch)
        # Only what is named in a file of requirements counts as direct.
        oldest = ["--resolution", "lowest-direct", "--only-binary", ":all:", "-r", ROOT / "pyproject.toml"]
        check(first, [*oldest, wheel], scratch)


if __name__ == "__main__":
    main()
