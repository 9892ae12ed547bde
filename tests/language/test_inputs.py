"""Inputs and observations, in every form that users hold them."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import credent as cr

COLUMNS = {"unused": [0, 0, 0], "group": ["b", "a", "b"], "x": [0.5, 1.5, -2.0]}
TABLES = [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]
DAYS = [dt.date(2024, 3, 2), dt.date(2024, 1, 1), dt.date(2024, 3, 2)]


@cr.model
def grouped(m, x, group):
    m.a = cr.Normal(0, sd=1, over=group)
    m.centre = m.a[group] + x
    m.y = cr.Normal(m.centre, sd=1)


@cr.model
def echo(m, x):
    m.x = x


def seen(x):
    return echo(x=x).simulate(1)["x"][0]


@pytest.mark.parametrize("table", [*TABLES, lambda columns: pd.DataFrame(columns).to_records()])
def test_columns_are_matched_by_name(table):
    draws = grouped(table(COLUMNS)).do(a={"b": 20, "a": 10}).simulate(1)
    assert draws["centre"][0].tolist() == [20.5, 11.5, 18.0]


def test_keywords_override_a_table_and_scalars_stay_python_values():
    @cr.model
    def scaled(m, x, k=2, link="log"):
        assert type(k) is int and link == "log" and len(x) == 3 and x.shape == (3,)
        m.z = k * x

    assert scaled(COLUMNS, x=range(3), k=np.int32(3)).simulate(1)["z"].tolist() == [[0, 3, 6]]


@pytest.mark.parametrize(
    "x",
    [
        (1, 0, 1),
        [True, False, True],
        [Decimal(1), Decimal(0), Decimal(1)],
        np.array([1, 0, 1], np.uint8),
        np.array([1, 0, 1], np.float32),
        np.array([1, 0.0, True], object),
        np.ma.array([1, 0, 1]),
        *(
            pd.Series([1, 0, 1], dtype=t)
            for t in ("Int8", "Float32", "boolean", "category", "int64[pyarrow]")
        ),
        pd.Series([1, 0, 1], index=[7, 3, 5]),
        pl.Series([1, 0, 1], dtype=pl.UInt16),
        pa.chunked_array([[1], [0, 1]]),
    ],
)
def test_numbers_of_every_type(x):
    assert seen(x).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "x",
    [
        [[1, 2], [3, 4]],
        *(table({"p": [1, 3], "q": [2.0, 4.0]}) for table in (pd.DataFrame, pl.DataFrame, pa.table)),
        *(series([[1, 2], [3, 4]]) for series in (pd.Series, pl.Series, pa.array)),
    ],
)
def test_matrices(x):
    assert seen(x).tolist() == [[1, 2], [3, 4]]


def test_small_integers_do_not_wrap_and_later_changes_do_not_reach_the_problem():
    @cr.model
    def squares(m, x):
        m.z = x * x

    x = np.array([200], np.uint8)
    problem = squares(x=x)
    x[0] = 1
    assert problem.simulate(1)["z"].item() == 40_000


@pytest.mark.parametrize(
    ("group", "labels"),
    [
        (["b", "a", "b"], ["a", "b"]),
        (np.array(["b", "a", "b"]), ["a", "b"]),
        (pd.Series(["b", "a", "b"], dtype="string[pyarrow]"), ["a", "b"]),
        ([10, -3, 10], [-3, 10]),
        ([10.0, 2.0, 10.0], [2, 10]),
        ([2**60 + 1, 2**60, 2**60 + 1], [2**60, 2**60 + 1]),
        ([True, False, True], [False, True]),
        (pd.Categorical(["b", "a", "b"], categories=["z", "b", "a"]), ["z", "b", "a"]),
        (pd.Series(pd.Categorical([5, 9, 5], categories=[9, 5])), [9, 5]),
        (pd.cut(pd.Series([15, 5, 15]), [2, 10, 20]), ["(2, 10]", "(10, 20]"]),
        (pl.Series(["b", "a", "b"], dtype=pl.Enum(["b", "z", "a"])), ["b", "z", "a"]),
        (pl.Series(["b", "a", "b"], dtype=pl.Categorical), ["a", "b"]),
        (pa.array(["b", "a", "b"]).dictionary_encode(), ["a", "b"]),
        (pa.chunked_array([pa.DictionaryArray.from_arrays([0, 1, 0], ["b", "a"], ordered=True)]), ["b", "a"]),
        *(
            (days, [np.datetime64("2024-01-01"), np.datetime64("2024-03-02")])
            for days in (
                DAYS,
                pd.to_datetime(DAYS),
                pd.Series(pd.to_datetime(DAYS, utc=True)),
                pd.Series(pd.to_datetime(DAYS).to_period("D")),
                pl.Series(DAYS),
                pa.array(DAYS),
            )
        ),
    ],
)
def test_labels_are_sorted_or_in_a_categoricals_order(group, labels):
    draws = grouped(x=[0, 0, 0], group=group).simulate(2, seed=1)
    assert draws.labels("a") == labels
    first, second, third = draws["centre"].T
    assert (first == third).all() and (first != second).all()


def test_arithmetic_on_dates_and_comparisons_of_labels():
    @cr.model
    def trend(m, day, group):
        m.since = (day - dt.date(2024, 1, 1)) / dt.timedelta(days=1)
        m.late = day > "2024-02-01"
        m.is_b = np.where(group == "b", 1.0, 0.0) + np.isin(group, ["a"]) * 5 + np.zeros_like(group)

    draws = trend(day=pd.to_datetime(DAYS), group=COLUMNS["group"]).simulate(1)
    assert draws["since"].tolist() == [[61, 0, 61]]
    assert draws["late"].tolist() == [[True, False, True]]
    assert draws["is_b"].tolist() == [[1, 5, 1]]


def test_a_duration_needs_a_unit_before_it_meets_an_unknown():
    @cr.model
    def trend(m, day):
        m.slope = cr.Normal(0, sd=1)
        m.rise = m.slope * (day - day.min())

    with pytest.raises(cr.DataError, match=r"'day' gives dates or durations.*/ np.timedelta64"):
        trend(day=pd.to_datetime(DAYS))


WITH_A_GAP = [
    [1.0, np.nan, 1.0],
    [1, None, 1],
    np.ma.array([1, 5, 1], mask=[0, 1, 0]),
    *(pd.Series([1, None, 1], dtype=t) for t in ("Int64", "boolean", "category", "double[pyarrow]")),
    pl.Series([1, None, 1]),
    pl.Series([True, None, True]),
    pa.chunked_array([[1, None], [1]]),
    pa.chunked_array([[1, None, 1]]).dictionary_encode(),
]


@pytest.mark.parametrize(
    "x",
    [
        *WITH_A_GAP,
        ["a", np.nan, "b"],
        [DAYS[0], None, DAYS[1]],
        pd.to_datetime([DAYS[0], None, DAYS[1]]),
        *(pd.Series(["a", None, "b"], dtype=t) for t in (object, "string", "category")),
        pl.Series(["a", None, "b"], dtype=pl.Categorical),
        pa.chunked_array([["a", None, "b"]]).dictionary_encode(),
    ],
)
def test_a_gap_in_an_input_names_the_column_and_row(x):
    with pytest.raises(cr.DataError, match=r"'x' has a missing value .* row 1.*Drop or fill"):
        echo(x=x)


@pytest.mark.parametrize("y", WITH_A_GAP)
def test_a_gap_in_observations_adds_no_likelihood(y):
    problem = grouped(x=[1, 1, 1], group=["a"] * 3).given(y=y)
    assert problem.log_density(a=[0.0]) == pytest.approx(-1.5 * np.log(2 * np.pi))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: echo(x=[1.0, 2.0, "n/a"]), "'x' holds 'n/a' in row 2"),
        (lambda: echo(x=["a", 3, "b"]), "'x' holds 3 in row 1"),
        (lambda: echo(x=[DAYS[0], DAYS[1], 3]), "'x' holds 3 in row 2"),
        (lambda: echo(x=[{}, {}]), "'x' holds {} in row 0"),
        (lambda: echo(x=[[1, 2], [3]]), r"'x' holds \[3\] in row 1.*equally long"),
        (lambda: echo(x=[np.ones(2), np.ones(3)]), "row 1.*equally long"),
        (lambda: echo(x=[1j]), "'x' has type complex"),
        (lambda: echo(x=float("nan")), "'x' is NaN"),
        (lambda: echo(x=pd.DataFrame({"p": [1, 2], "q": [1, None]})), "row 1, column q"),
        (lambda: echo(x=pd.DataFrame(COLUMNS)), "Column 'group' of 'x' does not hold numbers"),
        (lambda: echo(pd.DataFrame({"X": [1]})), "needs the input 'x'.*it has X"),
        (lambda: echo(np.ones(3)), "by keyword, as in x=values"),
        (lambda: echo(x=[1], y=[1]), "no input of echo named 'y'.*given"),
        (lambda: grouped(x=["1", "2"], group=[1, 2]), "'x' holds labels, not numbers"),
        (lambda: grouped(x=[1, 2, 3], group=[1, 2]), r"rows of 'group'.*rows of 'x'.*do not broadcast"),
        (lambda: grouped(COLUMNS).given(y=["1", "oops", "2"]), "'y' must be numbers.*'oops' in row 1"),
        (lambda: grouped(COLUMNS).given(y={"a": 1}), "'y' has no labels"),
    ],
)
def test_bad_inputs_are_named(call, message):
    with pytest.raises(cr.CredentError, match=message):
        call()
