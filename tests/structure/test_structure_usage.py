"""Tables, requests and outputs of structure learning."""

import json

import numpy as np
import pandas as pd
import pytest
import typer
from graph_truth import categories, numbers
from typer.testing import CliRunner

import credent as cr
from credent.cli.learn import learn

TABLE = categories(4, 60, seed=1)


def test_constant_and_identifier_columns_are_left_out_with_a_note():
    extra = {
        "site": "A",
        "row": range(60),
        "name": [f"p{at}" for at in range(60)],
        "patient_id": np.arange(60) * 7,
        "blank": np.nan,
    }
    graphs = cr.learn_structure(TABLE.assign(**extra))
    assert graphs.nodes == tuple(TABLE) and len(graphs.notes) == 5 and "Left out 'site'" in repr(graphs)
    np.testing.assert_array_equal(graphs.matrix(), cr.learn_structure(TABLE).matrix())
    with pytest.raises(cr.DataError, match="'site' is not in the graph: it never changes"):
        graphs.edge_probability("site", "x0")
    assert "row" in cr.learn_structure(TABLE.assign(**extra), columns=["x0", "row"]).nodes


def test_missing_cells_are_refused_or_dropped_on_request():
    gappy = TABLE.assign(x2=TABLE["x2"].where(TABLE.index != 7))
    with pytest.raises(cr.DataError, match=r"'x2' has 1 missing cell.*row 7.*missing='drop'"):
        cr.learn_structure(gappy)
    graphs = cr.learn_structure(gappy, missing="drop", interventions={"x1": range(5, 30)})
    whole = cr.learn_structure(TABLE.drop(7), interventions={"x1": range(5, 29)})
    assert graphs.rows == 59 and "Dropped 1 of 60" in graphs.notes[0] and graphs.best().states["x2"] == (0, 1)
    np.testing.assert_allclose(graphs.matrix(), whole.matrix(), atol=1e-12)


def test_numbers_among_categories_are_cut_into_ranges():
    weight = numbers(1, 60, seed=2)["x0"]
    graphs = cr.learn_structure(TABLE.assign(weight=weight), bins=4)
    expected = cr.learn_structure(TABLE.assign(weight=pd.qcut(weight, 4)))
    assert "weight" in graphs.notes[0] and len(graphs.best().states["weight"]) == 4 and not expected.notes
    np.testing.assert_allclose(graphs.matrix(), expected.matrix(), atol=1e-12)
    ranges = graphs.query("weight", given={"weight": weight.quantile(0.6)})["weight"]
    assert list(ranges.values()) == pytest.approx([0, 0, 1, 0])


def test_every_spelling_of_a_table_and_of_experiments_agrees():
    rows = np.arange(60)
    cells = np.where(rows < 10, "x1", np.where(rows < 20, "x1, x3", None))
    masks = {"x1": rows < 20, "x3": (rows >= 10) & (rows < 20)}
    expected = cr.learn_structure(TABLE, interventions=masks).matrix()
    for table, interventions in (
        (TABLE.to_dict("list"), list(cells)),
        (TABLE.astype(str).assign(set=cells), "set"),
        (TABLE, pd.DataFrame(masks).reindex(columns=list(TABLE), fill_value=False).to_numpy()),
        (TABLE.astype("category"), pd.DataFrame(masks)),
        (TABLE.astype(float).set_axis(rows[::-1]), {"x1": range(20), "x3": list(range(10, 20))}),
    ):
        np.testing.assert_allclose(
            cr.learn_structure(table, interventions=interventions).matrix(), expected, atol=1e-12
        )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"score": "k3"}, "bdeu, bge, bic"),
        (TABLE, {"ess": 0}, "ess must be a number above 0"),
        (TABLE, {"max_parents": -1}, "max_parents must be a whole number"),
        (TABLE, {"prior": 1.5}, "between 0 and 1"),
        (TABLE, {"required": ["x0->x1", "x1->x2", "x2->x0"]}, "cycle"),
        (TABLE, {"required": [("x0", "x1")], "forbidden": [("x0", "x1")]}, "x0 -> x1 is forbidden too"),
        (TABLE, {"required": [("x0", "x1")], "tiers": ["x1", "x0"]}, "earlier tier"),
        (TABLE, {"required": ["x0->x2", "x1->x2"], "max_parents": 1}, "'x2' has 2 required parents"),
        (TABLE, {"forbidden": [("x0", "X1")]}, "Did you mean 'x1'"),
        (TABLE, {"tiers": ["x0", ["x1", "x0"]]}, "two tiers"),
        (TABLE, {"interventions": ["x0"] * 3}, "3 entries for 60 rows"),
        (TABLE, {"interventions": ["x9"] * 60}, "x9"),
        (TABLE, {"interventions": {"x0": [60]}}, "row numbers from 0 to 59"),
        (TABLE, {"method": "exact", "memory": 100}, "Raise memory"),
        (TABLE.astype(str), {"score": "bge"}, "'x0' holds categories"),
        (TABLE[["x0"]], {}, "2 to 300 variables"),
        (TABLE[:0], {}, "at least 2 rows"),
        (TABLE.to_numpy(), {}, "need names"),
        (TABLE.assign(x0=np.inf), {}, "'x0' is infinite in row 0"),
        ({"a": [0, 1], "b": [0, 1, 1]}, {}, "'b' has 3 rows"),
        (numbers(40, 20, seed=1), {"method": "exact"}, "at most 25 variables"),
    ],
)
def test_a_bad_request_names_its_cause(table, options, message):
    with pytest.raises(cr.CredentError, match=message):
        cr.learn_structure(table, **options)


def run(*arguments):
    app = typer.Typer()
    app.command()(learn)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_command_prints_json_and_writes_its_files(tmp_path):
    data, report, saved = tmp_path / "data.csv", tmp_path / "edges.html", tmp_path / "best.xdsl"
    table = categories(3, 500, seed=1, density=1).set_axis(["<b>cost</b>", "$a_$", "z"], axis=1)
    table.to_csv(data, index=False)
    result = run(data, "--json", "--report", report, "--prior", 0.3, "--forbid", "z->$a_$")
    document, expected = (
        json.loads(result.stdout),
        cr.learn_structure(table, prior=0.3, forbidden=["z->$a_$"]),
    )
    assert result.exit_code == 0 and document["exact"] and document["nodes"] == list(table)
    np.testing.assert_allclose(document["edge"], expected.matrix(), atol=1e-12)
    page = report.read_text(encoding="utf-8")
    assert "cannot tell which way" in page and "&lt;b&gt;cost" in page and "<b>cost" not in page

    TABLE.to_csv(data, index=False)
    assert run(data, "--save", saved, "--tier", "x3,x2", "--tier", "x0").exit_code == 0
    assert set(cr.Network.read(saved).nodes) == set(TABLE)


@pytest.mark.filterwarnings("error")
def test_the_command_exits_with_its_verdict(tmp_path):
    data = tmp_path / "data.csv"
    categories(30, 40, seed=1).to_csv(data, index=False)
    failed = run(data, "--max-parents", 2, "--steps", 100, "--seed", 1)
    assert failed.exit_code == 1 and failed.stdout.startswith("CHECKS FAILED")
    for arguments in ([tmp_path / "absent.csv"], [data, "--report", data], [data, "--require", "x0"]):
        assert run(*arguments).exit_code == 2
