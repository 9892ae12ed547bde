import html
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import credent as cr
from credent.cli.commands import app
from credent.cli.model_file import load_model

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


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("data.csv").write_text(DATA, encoding="utf-8")
    return lambda *arguments: CliRunner().invoke(app, arguments)


KNOWN_LINE = ("y ~ 0 + x", "data.csv", "--prior", "x=Normal(0, sd=10)", "--prior", "sigma ~ 1", "--seed=1")


def test_a_formula_is_fitted_under_the_priors_given(run):
    result = run("fit", *KNOWN_LINE, "--json", "--report=fit.html")
    assert result.exit_code == 0, result.output
    document = strict_json(result.stdout)
    assert document["summary"]["x"]["mean"] == pytest.approx(SLOPE_MEAN)
    assert document["formula"]["priors"]["x"] == "Normal(mean=0, sd=10)"
    assert "y ~ 0 + x" in Path("fit.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("is_formula", [True, False])
def test_predictions_have_the_right_intervals(run, fit, is_formula):
    assert (run("fit", *KNOWN_LINE, "--save=fit.nc") if is_formula else fit("--save=fit.nc")).exit_code == 0
    Path("new.csv").write_text("id,x\nfirst,10\n", encoding="utf-8")
    if not is_formula:
        assert_bad_input(run("predict", "fit.nc", "new.csv"), "--model")
    result = run("predict", "fit.nc", "new.csv", "--prob=0.8", "--seed=1", "--json", "--model=model.py")
    (row,), sd = strict_json(result.stdout), np.hypot(10 * SLOPE_SD, 1)
    assert (result.exit_code, row["id"]) == (0, "first")
    # Over 4,000 independent draws, the standard error of these quantiles is 0.027 sd.
    ends = 10 * SLOPE_MEAN + 1.2816 * sd * np.array([-1, 1])
    assert [row["y_lower"], row["y_upper"]] == pytest.approx(ends, abs=4.5 * 0.027 * sd)


def test_new_groups_are_announced_and_text_stays_text_in_a_spreadsheet(run):
    Path("groups.csv").write_text("g,y\n1,1\n1,2\n2,4\n2,6\n", encoding="utf-8")
    run("fit", "y ~ (1 | g)", "groups.csv", "--prior=sigma=1", "--prior=sd=2", "--save=fit.nc")
    Path("new.csv").write_text("g,@note,change\n1,=1+1,-2.5\n2,-x,3\nnew,a,4\n", encoding="utf-8")
    result = run("predict", "fit.nc", "new.csv", "--out=out.csv")
    assert (result.exit_code, result.stdout) == (0, ""), result.output
    assert "new g, drawn from the population: 1" in result.stderr
    cells = [line.split(",")[1:3] for line in Path("out.csv").read_text(encoding="utf-8").splitlines()]
    assert cells == [["'@note", "change"], ["'=1+1", "-2.5"], ["'-x", "3"], ["a", "4"]]
    assert_bad_input(run("predict", "fit.nc", "new.csv", "--out=new.csv"), "would overwrite")


def test_saved_fits_are_ranked_by_their_evidence(run):
    run("fit", *KNOWN_LINE, "--save=line.nc")
    run("fit", "y ~ 1", "data.csv", "--prior=sigma=1", "--save=flat.nc")
    best, other = strict_json(run("compare", "flat.nc", "line.nc", "--json").stdout)["models"]
    x, y = np.array([1, 2, 3]), np.array([2.5, 3.5, 6.5])
    truth = -0.5 * (3 * np.log(2 * np.pi) + np.log(1401) + y @ y - (x @ y) ** 2 / 14.01)
    assert (best["model"], best["log_evidence"], other["model"]) == (
        "line.nc",
        pytest.approx(truth),
        "flat.nc",
    )
    assert run("compare", "flat.nc", "line.nc").stdout.splitlines()[1].startswith("line.nc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "data.csv", "y ~ x"], "The formula comes first"),
        (["fit", "y = x", "data.csv"], "A formula needs a ~"),
        (["fit", "y ~ note", "data.csv"], "line 3: column 'note' holds 'oops'"),
        (["fit", "y ~ x", "data.csv", "--observe=y"], "--observe does not apply"),
        (["fit", "y ~ x", "data.csv", "--family=poison"], "Choose from"),
        (["fit", "y ~ x", "data.csv", "--prior=x"], "--prior takes"),
        (["fit", "y ~ x", "data.csv", "--save=a", "--report=a"], "two things"),
        (["predict", "data.csv", "data.csv"], "not a file that Credent saved"),
        (["compare", "y ~ x", "data.csv"], "two or more"),
    ],
)
def test_a_mistake_with_a_formula_is_named(run, arguments, message):
    assert_bad_input(run(*arguments), message)


def test_groups_that_would_be_one_number_stay_apart(run):
    Path("parts.csv").write_text("y,g\n" + "0,1.1\n10,1.10\n" * 20, encoding="utf-8")
    Path("new.csv").write_text("g\n1.10\n", encoding="utf-8")
    fitted = run("fit", "y ~ (1 | g)", "parts.csv", "--prior=sigma=1", "--prior=sd=9", "--save=parts.nc")
    assert "They count as different labels" in fitted.stderr
    (row,) = strict_json(run("predict", "parts.nc", "new.csv", "--json").stdout)
    assert (row["g"], row["expected_mean"]) == ("1.10", pytest.approx(10, abs=0.1))


def test_formulas_are_compared_on_the_rows_that_all_can_use(run):
    Path("gaps.csv").write_text("y,x\n1,1\n2,\n4,3\n3,2\n5,5\n7,6\n", encoding="utf-8")
    result = run("compare", "y ~ 1", "y ~ x", "gaps.csv", "--drop-missing", "--seed=1")
    assert (result.exit_code, result.stderr) == (0, "1 of 6 rows had missing cells, and were dropped.\n")


def test_a_report_gives_the_command_with_the_seed_that_it_drew(run):
    options = ["--prior", "sigma=1", "--drop-missing"]
    seed = strict_json(run("fit", "y ~ 1", "data.csv", *options, "--report=fit.html", "--json").stdout)[
        "seed"
    ]
    command = f"credent fit 'y ~ 1' data.csv {' '.join(options)} --seed {seed}<"
    assert command in html.unescape(Path("fit.html").read_text(encoding="utf-8"))


def test_a_fit_to_a_partitioned_table_predicts(fit):
    fit()
    pd.DataFrame({"x": [1, 2, 3], "y": [2.5, 3.5, 6.5]}).to_parquet("data.parquet")
    load_model(Path("model.py"))("data.parquet").given(y="y").fit(seed=1).save("fit.nc")
    result = CliRunner().invoke(
        app, ["predict", "fit.nc", "data.csv", "--model=model.py", "--seed=1", "--json"]
    )
    assert result.exit_code == 0, result.output
    for row in strict_json(result.stdout):
        error = np.hypot(1, SLOPE_SD * row["x"]) / np.sqrt(4000)
        assert abs(row["y_mean"] - SLOPE_MEAN * row["x"]) < 4 * error
