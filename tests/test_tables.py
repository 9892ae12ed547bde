import csv
import io
import warnings
import zipfile
from datetime import date, datetime
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import credent as cr
from credent.errors import DataError
from credent.tables import read_table

CLEAN = 'town,n,y\nAñasco,1,0.5\n"Bath, UK",2,\nCork,3,-1.25\n'


@pytest.fixture
def read(tmp_path):
    def read(content, used=None, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, used)

    return read


def labels(*values):
    return np.array(values, dtype=object)


@pytest.mark.parametrize("used", [None, {"town", "n", "y"}])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\N{BYTE ORDER MARK}" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("ñ", "n\N{COMBINING TILDE}"),
        "Survey\nSpring, 2024\n\n" + CLEAN,
        "Survey,,\n,,\n" + CLEAN,
        "Place,,Result\n" + CLEAN,
        CLEAN.replace("Cork", "Cork\0"),
        "sep=;\ntown;n;y\nAñasco;1;0,5\nBath, UK;2;\nCork;3;-1,25\n",
        "town\tn\ty\nAñasco\t1\t0.5\nBath, UK\t2\tNA\nCork\t3\t\N{MINUS SIGN}1.25\n",
        ' town , n , y \nAñasco , 1, 5e-1\n "Bath, UK", 2, \nCork, 3, -1.25\n',
        ',town,n,y\n0,Añasco,1,"0,5"\n1,"Bath, UK",2,#N/A\n2,Cork,3,"-1,25"\n',
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(read, content, used):
    table = read(content, used)
    assert list(table) == ["town", "n", "y"]
    assert_array_equal(table["town"], labels("Añasco", "Bath, UK", "Cork"), strict=True)
    assert_array_equal(table["n"], np.array([1, 2, 3], dtype=np.int64), strict=True)
    assert_array_equal(table["y"], np.array([0.5, np.nan, -1.25]), strict=True)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["NA", "ZA", ""], labels("NA", "ZA", None)),
        (["None", "Low", "High"], labels("None", "Low", "High")),
        (["007", "7", "12"], labels("007", "7", "12")),
        (["1", "A", "B"], labels("1", "A", "B")),
        (["9007199254740993", "1"], np.array([9007199254740993, 1])),
        (["9007199254740993", ""], labels("9007199254740993", None)),
        (["12345678901234567890", "1"], labels("12345678901234567890", "1")),
        (["1", "NA", "3"], np.array([1, np.nan, 3])),
        (["", "NA"], np.array([np.nan, np.nan])),
        (["-Inf", ".5"], np.array([-np.inf, 0.5])),
        (["1.234,5", "2.000"], np.array([1234.5, 2000])),
        (["1,234,567", "2,000"], np.array([1234567, 2000])),
        (["1 234", "5"], np.array([1234, 5])),
        (["1,234", "2,500"], np.array([1.234, 2.5])),
        (["TRUE", "false"], np.array([True, False])),
        (["TRUE", ""], np.array([1, np.nan])),
        (["2024-01-31", ""], np.array(["2024-01-31", "NaT"], dtype="datetime64[D]")),
        (["01/02/2024", "13/02/2024"], np.array(["2024-02-01", "2024-02-13"], dtype="datetime64[D]")),
        (["1/2/2024", "2/13/2024"], np.array(["2024-01-02", "2024-02-13"], dtype="datetime64[D]")),
        (["2 Jan 2024", "NA"], np.array(["2024-01-02", "NaT"], dtype="datetime64[D]")),
        (["31.01.2024 9:05"], np.array(["2024-01-31T09:05"], dtype="datetime64[us]")),
        (["0.5 mg", "1 mg"] * 3, labels(*["0.5 mg", "1 mg"] * 3)),
        (["a", "#N/A"], labels("a", None)),
        (["-0,512", "1,250"], np.array([-0.512, 1.25])),
        (["2024-01-31 12:30+02:00"], np.array(["2024-01-31T10:30"], dtype="datetime64[us]")),
    ],
)
def test_a_column_takes_the_kind_of_its_cells(read, cells, expected):
    content = "row;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))
    assert_array_equal(read(content)["x"], expected, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n2,oops\n3,4\n", "line 4: column 'y' holds 'oops', but its other cells are numbers"),
        ('x,y\n"a\nb",2\nc,?\n', "line 4: column 'y' holds '?'"),
        ("x,y\n1,2\n3\n4,5\n", "line 3: the header on line 1 names 2 column(s), but this row has 1"),
        ("x,y\n1,2\n3,4,5\n4,5\n", "line 3: the header on line 1 names 2 column(s), but this row has 3"),
        ("y,note\n1,\n2,5,\n3,\n", "line 3: the header on line 1 names 2 column(s), but this row has 3"),
        ('x,y\n1,"2\n3,4\n', "line 2: unexpected end of data. Check the quotation marks"),
        ('x,y\n1,"1,234"\n', "'1,234', where ',' could mark either decimals or thousands"),
        ("x;y\n1,5;1.234\n", "'1.234', where '.' could mark either decimals or thousands"),
        ("x;y\n1;1,5\n2;2.5\n", "holds '1,5', but also '2.5'"),
        ("x,y\n1,01/02/2024\n", "'01/02/2024', which could be 2024-02-01 or 2024-01-02"),
        ("x,y\n1,31/01/24\n", "'31/01/24', which cannot be read as a date"),
        ("x,y\n1,2024-01-31 25:00\n", "whose time cannot be read"),
        ("x,y\n1,$12\n2,$15.50\n3,$9\n", "line 2: column 'y' holds '$12', a number with a unit"),
        ("x,y\n1,12%\n2,15%\n3,9%\n", "holds '12%', a number with a unit"),
        ("y\n" + "<LOD\n" * 9 + "1\n2\n3\n4\n5\n", "holds '<LOD', but its other cells are numbers"),
        ("x,y\n1,a\n2,#REF!\n3,b\n", "line 3: column 'y' holds '#REF!', the mark of a formula"),
        ("x,y\na,1\nb,2\n,\nSource: a survey,\n", "line 5 holds only 'Source: a survey'"),
        ("x,y\na,1,2\nb,3,4\n", "line 2: the header on line 1 names 2 column(s), but this row has 3"),
        ("x,y\n1,2\n3,\x1b[2J\n", r"holds '\x1b[2J'"),
        ("x,y\n" + "1,2\n\n" * 700 + "3,oops\n", "line 1402: column 'y'"),
        ("x,y\n1,2024-02-30\n", "'2024-02-30', which cannot be read as a date"),
        ("x\n2024-01-01T10:00Z\n2024-01-01T11:00\n", "Give a time zone in every cell or in none"),
        ("x,y\na,1\nb,2\nTotal,3\n", "line 4 is a row of totals"),
        ("y,y\n1,2\n", "two columns are named 'y'"),
        ("y\n1\n\n2\n", "line 3 is empty"),
        ("y\n1\n  \n2\n", "line 3 is empty"),
        ("1,2\n3,4\n", "line 1: found numbers where the column names should be"),
        ("x,y\n", "no rows under them"),
        ("\n", "is empty"),
        ("x\nAñasco\n".encode("cp1252"), "is not UTF-8 text, from line 2"),
    ],
)
def test_a_flaw_is_an_error_that_names_it(read, content, message):
    with pytest.raises(DataError) as caught:
        read(content)
    assert message in str(caught.value)


def test_a_flaw_in_an_unused_column_stops_nothing(read):
    table = read("x,y\n1,2\n2,oops\n3,4\n", used={"x"})
    assert table["x"].tolist() == [1, 2, 3]
    assert table["y"].tolist() == ["2", "oops", "4"]


def test_the_names_in_use_find_the_header_under_a_wide_title(read):
    assert read("Exported,today\nx,y\n1,2\n", used={"y"})["y"].tolist() == [2]


def test_commas_in_another_column_leave_decimal_points_alone(read):
    assert read('answers,y\n"1,2",1.234\n', used={"y"})["y"].tolist() == [1.234]


def test_one_column_keeps_its_missing_values(read):
    assert_array_equal(read('y\n1\n""\nNA\n2\n\n')["y"], [1, np.nan, np.nan, 2])


def test_parquet_gives_the_same_kinds(tmp_path):
    columns = {"town": ["ZA", None], "n": [1, 2], "y": [3, None], "day": [date(2024, 1, 31), None]}
    pq.write_table(pa.table(columns), tmp_path / "data.parquet")
    table = read_table(tmp_path / "data.parquet")
    assert_array_equal(table["town"], labels("ZA", None), strict=True)
    assert_array_equal(table["n"], np.array([1, 2]), strict=True)
    assert_array_equal(table["y"], np.array([3, np.nan]), strict=True)
    assert_array_equal(table["day"], np.array(["2024-01-31", "NaT"], dtype="datetime64[D]"), strict=True)


def test_unreadable_files_are_named(read, tmp_path):
    with pytest.raises(DataError, match="absent.csv: No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="as Parquet"):
        read(CLEAN, name="data.parquet")
    with pytest.raises(DataError, match="as a workbook"):
        read(b"PK", name="data.xlsx")
    with pytest.raises(DataError, match="absent.xlsx: No such file"):
        read_table(tmp_path / "absent.xlsx")
    with pytest.raises(DataError, match="is not a workbook"):
        read_table(tmp_path / "data.parquet", sheet="Data")


def test_labels_that_look_alike_stay_apart_with_a_warning(read):
    with pytest.warns(UserWarning, match="line 4: column 'town' holds 'cork', but also 'Cork'"):
        assert read("town\nCork\nBath\ncork\n")["town"].tolist() == ["Cork", "Bath", "cork"]


WORDS = st.text('abñ ,;"\n', max_size=5).map(lambda text: f"x{text}x")
ROWS = st.lists(st.tuples(WORDS, st.integers(-(2**63) + 1024, 2**62), st.floats(allow_nan=False)), max_size=9)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(ROWS, st.sampled_from([",.", ";,", "\t.", "\t,", "|."]), st.sampled_from(["", "A title\n\n"]))
def test_what_is_written_is_read_back(tmp_path_factory, rows, dialect, title):
    rows, (separator, mark), text = [("first", 1, 0.5), *rows], dialect, io.StringIO()
    cells = [(word, whole, repr(real).replace(".", mark)) for word, whole, real in rows]
    csv.writer(text, delimiter=separator).writerows([("word", "whole", "real"), *cells])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes((title + text.getvalue()).encode())
    assert list(zip(*(column.tolist() for column in read_table(path).values()), strict=True)) == rows


def test_text_in_parquet_stays_text(tmp_path):
    rating = pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True)
    frame = pd.DataFrame({"section ": ["1.1", "1.10", None], "id": ["1", "2", "3"], "rating": rating})
    frame.to_parquet(tmp_path / "data.parquet")
    table = read_table(tmp_path / "data.parquet")
    assert_array_equal(table["section"], labels("1.1", "1.10", None), strict=True)
    assert_array_equal(table["id"], labels("1", "2", "3"), strict=True)
    assert list(table["rating"].categories) == ["low", "high"]


def test_labels_that_are_one_number_never_merge_in_silence(read, tmp_path):
    with pytest.warns(
        UserWarning, match="line 4: column 'g' holds '1.10', but also '1.1'. They count as one"
    ):
        assert read("g,zero\n1.1,0.0\nNA,-0.0\n1.10,0.0\n")["g"][2] == 1.1
    with pytest.warns(UserWarning, match="They count as different labels"):
        assert read_table(tmp_path / "data.csv", labels="g")["g"].tolist() == ["1.1", None, "1.10"]
    assert read_table(tmp_path / "data.csv", labels=())["g"][2] == 1.1


CELLS = st.sampled_from(
    [
        ["1", "-20", "+3", "0", "NA", ""],
        ["0.5", "-0.25", "1e3", "1000", ".5", "5.", "-Inf", " 2.50 ", "0.1234567890123456789", ""],
        ['"1,5"', '"1.234,5"', "\N{MINUS SIGN}07", "1 234", "null"],
        ["007", "12", "9007199254740993", "12345678901234567890"],
        ["a", '"b\r\nc"', '"d ""e"""', "n\N{COMBINING TILDE}", "\N{NO-BREAK SPACE}ñ", "Total", '""'],
        ["2024-01-31", "2024-02-01 10:00", "NaT", "TRUE"],
        ["true", "False", ' "x,y"', '5"', '"a"b', "1,2", "\n"],
    ]
).flatmap(lambda cells: st.lists(st.sampled_from(cells), min_size=4, max_size=4))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(CELLS, min_size=1, max_size=2),
    st.sampled_from(["", "A title\r\n\r\n"]),
    st.sampled_from(["", "\n\n"]),
)
def test_large_files_are_read_as_small_ones_are(tmp_path_factory, columns, title, end):
    path = tmp_path_factory.getbasetemp() / "either.csv"
    rows = ["xy"[: len(columns)], *zip(*columns, strict=True)]
    path.write_bytes((title + "\r\n".join(map(",".join, rows)) + end).encode())

    def outcome(least_bytes):
        with (
            mock.patch("credent.tables.delimited._BULK", least_bytes),
            warnings.catch_warnings(action="error"),
        ):
            try:
                return {
                    name: (values.dtype, repr(values.tolist())) for name, values in read_table(path).items()
                }
            except (DataError, UserWarning) as error:
                return str(error)

    assert outcome(0) == outcome(10**9)


@pytest.fixture
def workbook(tmp_path):
    def workbook(merged=None, **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            if merged:
                sheet.merge_cells(merged)
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return workbook


def test_a_sheet_reads_like_a_clean_file(workbook):
    rows = [
        [],
        [None, "Survey, 2024"],
        [None, "town", "n", "Weight\n(kg)", "day", "time", "flag"],
        [None, "Añasco", 1, 1.125, date(2024, 1, 31), datetime(2024, 1, 31, 9, 30), True],
        [None, None, "2", "#N/A", "2024-02-01", datetime(2024, 2, 1), False],
        [],
        [None, "Cork ", 3.0, "2.5", None, None, "TRUE"],
    ]
    table = read_table(workbook("B4:B5", Notes=[["Collected in spring"]], Data=rows))
    expected = {
        "town": labels("Añasco", "Añasco", "Cork"),
        "n": np.array([1, 2, 3]),
        "Weight (kg)": np.array([1.125, np.nan, 2.5]),
        "day": np.array(["2024-01-31", "2024-02-01", "NaT"], "datetime64[D]"),
        "time": np.array(["2024-01-31T09:30", "2024-02-01", "NaT"], "datetime64[us]"),
        "flag": np.array([True, False, True]),
    }
    assert list(table) == list(expected)
    for name, values in expected.items():
        assert_array_equal(table[name], values, strict=True)


def test_stored_numbers_are_not_misled_by_commas_in_text(workbook):
    table = read_table(workbook(Data=[["x", "y"], [1.125, "1,5"], [2.375, "2,25"]]))
    assert (table["x"].tolist(), table["y"].tolist()) == ([1.125, 2.375], [1.5, 2.25])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#DIV/0!", "sheet 'Data', cell C4: column 'y' holds '#DIV/0!'"),
        ("1,234", "cell C4: column 'y' holds '1,234', where ',' could mark either"),
        (date(2024, 1, 5), "cell C4: column 'y' holds '2024-01-05', but its other cells are numbers"),
    ],
)
def test_a_flaw_in_a_sheet_names_the_cell(workbook, cell, message):
    with pytest.raises(DataError, match=message):
        read_table(workbook(Data=[[], [None, "x", "y"], [None, 1, 2.5], [None, 2, cell], [None, 3, 4]]))


def test_a_sheet_is_chosen_by_name_by_position_or_by_its_columns(workbook):
    path = workbook(Early=[["x", "y"], [1, 2]], Late=[["x", "z"], [3, 4]])
    for choice in ({"sheet": "Late"}, {"sheet": 2}, {"used": ["x", "z"]}):
        assert read_table(path, **choice)["x"].tolist() == [3]
    with pytest.raises(DataError, match="could hold the table: 'Early', 'Late'"):
        read_table(path, used=["x"])
    with pytest.raises(DataError, match="no sheet 'late'. Its sheets are 'Sheet', 'Early', 'Late'"):
        read_table(path, sheet="late")
    with pytest.raises(DataError, match="is empty"):
        read_table(workbook())


def test_an_opendocument_sheet(tmp_path):
    cells = ['office:value-type="string"><text:p>y</text:p>', 'office:value-type="float" office:value="1.5">']
    rows = "".join(
        f"<table:table-row><table:table-cell {c}</table:table-cell></table:table-row>" for c in cells
    )
    with zipfile.ZipFile(tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    assert read_table(tmp_path / "data.ods")["y"].tolist() == [1.5]


@cr.model
def by_label(m, label):
    m.a = cr.Normal(0, sd=1, over=label)
    m.y = cr.Normal(m.a[label], sd=1)


def _in_every_library(column):
    table = pa.table({"label": column, "y": pa.array([1, None, 3])})
    chunked = pa.concat_tables([table[:1], table[1:]])
    return (
        table,
        chunked,
        pl.from_arrow(table),
        table.to_pandas(),
        table.to_pandas(types_mapper=pd.ArrowDtype),
    )


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["b", "a", "b"]),
        pa.array(["b", "a", "b"]).dictionary_encode(),
        pa.array([date(2024, 2, 1), date(2024, 1, 1), date(2024, 2, 1)]),
        pa.array([7200, 3600, 7200], pa.timestamp("s", "Europe/Paris")),
        pa.array([True, False, True]),
    ],
    ids=lambda column: str(column.type),
)
def test_tables_in_memory_are_model_inputs(column):
    for table in _in_every_library(column):
        post = by_label(table).given(y=table["y"]).fit(seed=1, draws=10)
        assert sorted(post.mean("a")) == pytest.approx([0, 4 / 3])
        assert len(post.labels("a")) == 2
    for table in _in_every_library(column.take(pa.array([0, None, 1]))):
        with pytest.raises(DataError, match="'label' has a missing value .* in row 1"):
            by_label(table)


def test_an_ordered_categorical_keeps_its_order_in_every_library():
    order = pa.DictionaryArray.from_arrays(pa.array([1, 0, 1], pa.int8()), ["low", "high"], ordered=True)
    table, chunked, _, *frames = _in_every_library(order)
    polars = pl.DataFrame({"label": pl.Series(order.to_pylist(), dtype=pl.Enum(["low", "high"]))})
    for each in (table, chunked, polars, *frames):
        assert by_label(each).simulate(draws=1, seed=1).labels("a") == ["low", "high"]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from(
            ["1", "10", "0", "-0", "1.0", "1.00", "1.1", "1.10", "10.0", ".5", "0.5", "+1", "-1.0", "1e1"]
        ),
        min_size=2,
        max_size=4,
    ),
    st.sampled_from([0, 10**9]),
)
def test_two_spellings_of_a_number_are_always_noticed(tmp_path_factory, cells, least_bytes):
    path = tmp_path_factory.getbasetemp() / "spellings.csv"
    path.write_text("\n".join(["x,y", *(f"{cell},a" for cell in cells)]))
    with (
        mock.patch("credent.tables.delimited._BULK", least_bytes),
        warnings.catch_warnings(record=True) as seen,
    ):
        warnings.simplefilter("always")
        values = read_table(path)["x"]
    assert bool(seen) == (len(set(map(repr, values.tolist()))) < len(set(cells)))
