#!/usr/bin/env python3
"""Run a command in Credent's own environment, which is set up in .venv on first use.

    python3 run.py credent --help
    python3 run.py pytest
    python3 run.py python my_analysis.py

It needs only Python 3.11 or later.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
# Marks the folder as this script's own. It is empty during an install, and afterwards says what is there.
STAMP = ENVIRONMENT / "installed.txt"
TEST_TOOLS = {"pytest", "ruff", "mypy", "lint-imports"}
OLDEST_PYTHON = (3, 11)


class SetupError(Exception):
    """The command cannot be started. The message says what to do."""


def fingerprint() -> str:
    """Changes when the environment goes stale. It holds absolute paths, so moving the project counts."""
    return hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()


def ensure_environment(with_tests: bool) -> None:
    if ENVIRONMENT.exists() and not STAMP.exists() and any(ENVIRONMENT.iterdir()):
        raise SetupError(f"{ENVIRONMENT} was not made by this script. Move it away, or use it directly.")
    stamp = STAMP.read_text().split() if STAMP.exists() else []
    current = fingerprint() in stamp and shutil.which("python", path=str(SCRIPTS))
    if current and ("test" in stamp or not with_tests):
        return

    what = "the test tools" if current else "Credent"
    print(
        f"Installing {what} in {ENVIRONMENT}. This happens once, and takes a minute or two.", file=sys.stderr
    )
    ENVIRONMENT.mkdir(exist_ok=True)
    STAMP.write_text("")
    if not current:
        create_environment()
    install = [str(SCRIPTS / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    set_up(
        [*install, "--editable", ".[test]" if with_tests else "."],
        failure="The install failed. Fix the cause above and run the same command again.",
    )
    STAMP.write_text(fingerprint() + (" test" if with_tests else ""))


def create_environment() -> None:
    # If this script is running inside the old environment, its interpreter is about to be deleted.
    python = getattr(sys, "_base_executable", sys.executable)
    for entry in ENVIRONMENT.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry != STAMP:
            entry.unlink()
    set_up(
        [python, "-m", "venv", str(ENVIRONMENT)],
        failure="Python could not make an environment. On Debian or Ubuntu, install python3-venv.",
    )


def set_up(command: "list[str]", failure: str) -> None:
    # Standard output is kept for the user's command, whose JSON may be on its way to another program.
    if subprocess.call(command, cwd=ROOT, stdout=sys.stderr) != 0:
        raise SetupError(failure)


def run(command: "list[str]") -> int:
    os.environ["VIRTUAL_ENV"] = str(ENVIRONMENT)
    os.environ["PATH"] = os.pathsep.join([str(SCRIPTS), os.environ.get("PATH", os.defpath)])
    program = shutil.which(command[0])
    if program is None:
        raise SetupError(f"There is no command '{command[0]}'. Try credent, pytest or python.")
    if os.name != "nt":
        os.execv(program, [program, *command[1:]])
    # Windows cannot replace a process. Ctrl-C reaches the command as well, so wait for it to finish.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call([program, *command[1:]])


def main(command: "list[str]") -> int:
    if not command or command[0] in {"-h", "--help"}:
        print(__doc__)
        return 0 if command else 2
    try:
        if sys.version_info < OLDEST_PYTHON:
            raise SetupError(f"Credent needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
        # The first three words cover `python -m pytest` too.
        ensure_environment(with_tests=not TEST_TOOLS.isdisjoint(command[:3]))
        return run(command)
    except (SetupError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
