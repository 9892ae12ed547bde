import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import credent as cr
from credent.cli.commands import app

EXAMPLES = Path(__file__).parents[1] / "examples"
MODEL = """\
import credent as cr

@cr.model
def line(m, x):
    m.slope = cr.Normal(0, sd=10)
    m.y = cr.Normal(m.slope * x, sd=1)
"""
DATA = "x,y,note\n1,2.5,1\n2,3.5,oops\n3,6.5,3\n"
# The normal prior is conjugate: the precision is 1 / 100 + sum(x * x), and sum(x * y) is 29.
SLOPE_MEAN, SLOPE_SD = 29 / 14.01, 14.01**-0.5


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def fit(*options, model=MODEL, data=DATA):
        Path("model.py").write_text(model, encoding="utf-8")
        Path("data.csv").write_text(data, encoding="utf-8")
        return CliRunner().invoke(app, ["fit", "model.py", "data.csv", "--observe=y", "--seed=1", *options])

    return fit


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def assert_bad_input(result, *messages):
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    assert "Traceback" not in result.stderr
    for message in messages:
        assert message in result.stderr


def test_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"credent {version('credent')}\n")


def test_help_lists_fit_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "credent", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "fit" in result.stdout
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert not imported & {"numba", "pandas", "xarray"}


def test_the_example_fits_cleanly_and_agrees_with_least_squares():
    files = [str(EXAMPLES / f"life_expectancy.{suffix}") for suffix in ("py", "csv")]
    result = CliRunner().invoke(app, ["fit", *files, "--observe=life_expectancy", "--seed=1", "--json"])
    assert result.exit_code == 0, result.output
    summary = strict_json(result.stdout)["summary"]
    # Every country has the same years, so the population's line is close to the pooled one.
    year, life = np.loadtxt(files[1], delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
    gain, level = np.polyfit((year - 1980) / 10, life, 1)
    assert summary["gain_mean"]["mean"] == pytest.approx(gain, abs=0.1)
    assert summary["level_mean"]["mean"] == pytest.approx(level, abs=0.3)


def test_json_holds_the_estimates_and_nothing_else(fit):
    result = fit("--json", model=MODEL + "print('hello')")
    assert result.exit_code == 0, result.output
    document = strict_json(result.stdout)
    assert document["diagnostics"] == {"ok": True, "interrupted": False, "divergences": 0, "problems": []}
    assert document["summary"]["slope"]["mean"] == pytest.approx(SLOPE_MEAN, abs=0.03)
    assert document["summary"]["slope"]["sd"] == pytest.approx(SLOPE_SD, abs=0.03)
    assert {"compile", "sample", "diagnose"} <= set(document["timings"])
    assert "hello" in result.stderr


def test_labels_are_printed_as_typed(fit):
    model = MODEL.replace("sd=10", "sd=10, over=x").replace("m.slope * x", "m.slope[x]")
    result = fit(model=model, data="x,y\nbold,1\n/red,2\n")
    assert result.exit_code == 0, result.output
    assert "slope[bold]" in result.stdout
    assert "slope[/red]" in result.stdout


def test_a_saved_fit_has_the_draws_asked_for_and_the_seed_repeats_them(fit):
    for name in ("first.nc", "second.nc"):
        assert fit("--draws=1500", "--chains=2", f"--save={name}").exit_code == 0
    assert cr.load("first.nc")["slope"].shape == (2, 1500)
    np.testing.assert_array_equal(cr.load("first.nc")["slope"], cr.load("second.nc")["slope"])


def test_several_columns_can_be_observed(fit):
    model = MODEL + "    m.z = cr.Normal(m.slope * x, sd=1)\n"
    result = fit("--observe=z", "--json", model=model, data="x,y,z\n1,1,5\n")
    assert strict_json(result.stdout)["summary"]["slope"]["mean"] == pytest.approx(6 / 2.01, abs=0.1)


def test_failed_checks_exit_with_1(fit):
    result = fit("--json", "--draws=3", model=MODEL.replace("Normal(0, sd=10)", "Cauchy(0, scale=1)"))
    assert result.exit_code == 1, result.output
    document = strict_json(result.stdout)
    assert document["diagnostics"]["ok"] is False
    assert document["diagnostics"]["problems"]
    assert document["summary"]["slope"]["r_hat"] is None


def test_a_file_with_two_models_needs_a_choice(fit):
    model = MODEL + MODEL.replace("line", "other").replace("slope", "rise")
    assert_bad_input(fit(model=model), "several models: line, other", "--model")
    assert_bad_input(fit("--model=othre", model=model), "Did you mean 'other'?")
    assert list(strict_json(fit("--model=other", "--json", model=model).stdout)["summary"]) == ["rise"]


@pytest.mark.parametrize(
    ("model", "messages"),
    [
        ("x = 1\nif __name__ == '__main__':\n    1 / 0", ["defines no model"]),
        ("x = 1\ndef f(:\n", ["SyntaxError", "model.py, line 2"]),
        ("x = {}\nx['[bold]']\n", ["KeyError: '[bold]'", "model.py, line 2"]),
        ("raise SystemExit(0)", ["exits when it is run"]),
        (MODEL.replace("* x", "* z"), ["NameError", "line 6"]),
        (MODEL.replace("m.slope *", "m.slop *"), ["slop", "line 6"]),
    ],
)
def test_a_mistake_in_the_model_file_names_its_line(fit, model, messages):
    assert_bad_input(fit(model=model), *messages)


def test_a_mistake_in_the_data_names_its_place(fit):
    assert_bad_input(fit(data=DATA.replace("3.5", "high")), "data.csv, line 3: column 'y' holds 'high'")
    assert_bad_input(fit("--observe=notes"), "no column named 'notes'", "Did you mean 'note'?")
    assert_bad_input(fit(data="w,y\n1,2\n"), "x")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--save=absent/fit.nc", "does not exist"),
        ("--save=./data.csv", "would overwrite data.csv"),
        ("--save=model.py", "would overwrite model.py"),
        ("--save=.", "is a folder"),
        ("--draws=0", "--draws"),
        ("--device=tpu", "--device"),
    ],
)
def test_bad_options_stop_before_the_model_runs(fit, option, message):
    assert_bad_input(fit(option, model="print('ran')"), message)
    assert Path("data.csv").read_text() == DATA


def test_an_interrupt_exits_with_130(fit):
    result = fit(model="import signal\nsignal.default_int_handler(signal.SIGINT, None)")
    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")


@pytest.mark.filterwarnings("error")
def test_a_failed_verdict_is_given_once(fit):
    result = fit("--draws=3", model=MODEL.replace("Normal(0, sd=10)", "Cauchy(0, scale=1)"))
    assert (result.exit_code, result.output.count("CHECKS FAILED")) == (1, 1)


def test_a_column_in_another_case_is_suggested(fit):
    assert_bad_input(fit(data="x,Y\n1,2\n"), "no column named 'y'. Did you mean 'Y'?")
