import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network_samples import GRASS, SAMPLES
from small_networks import random_arrows, with_random_tables

import credent as cr
from credent.networks import files
from credent.networks.files import formats, xml_tree


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("networks")


@pytest.fixture(scope="module")
def read(folder):
    def read_text(suffix, text, **options):
        (path := folder / f"network.{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cr.Network.read(path, **options)

    return read_text


@pytest.mark.parametrize("suffix", SAMPLES)
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["plain", "gzip", "windows"],
)
def test_each_format(read, suffix, saved):
    network = read(suffix, saved(SAMPLES[suffix]))
    assert [network.tables[node].tolist() for node in network.nodes] == [[0.2, 0.8], [0.5, 0.3, 0.2], GRASS]
    if suffix != "uai":
        assert network.states == {
            "Rain": ("None", "TRUE"),
            "Hose": ("<5", "Asy/Patch", "NA"),
            "Grass": ("wet", "dry"),
        }


def test_quoted_names_whole_tables_and_default_rows(read):
    network = read(
        "bif",
        """variable "a, b" { type discrete[2] { "x y" "//" }; }
        variable B { type discrete[2] { (0_5], very high }; } variable C { type discrete[2] { 0 1 }; }
        probability ("a, b") { table 0.5 0.5; }
        probability (B "a, b") { table 0.6 0.05 0.4 0.95; }
        probability (C | B, "a, b") { default 0.5 0.5; ((0_5], "//") 1 0; }""",
    )
    assert network.states == {"a, b": ("x y", "//"), "B": ("(0_5]", "very high"), "C": ("0", "1")}
    assert network.tables["B"].tolist() == [[0.6, 0.4], [0.05, 0.95]]
    assert network.tables["C"][..., 0].tolist() == [[0.5, 1], [0.5, 0.5]]


def test_sparse_noisy_or_rows_include_the_leak(read):
    variables = "".join(f"variable {node} {{ type discrete [2] {{ 0, 1 }}; }}" for node in "ABCD")
    tables = """probability (A) { table 0.5 0.5; } probability (B) { table 0.5 0.5; }
        probability (C | A, B) { property function max;
        (0, 0) 0.9 0.1; (1, 0) 0.45 0.55; (0, 1) 0.18 0.82; }"""
    with pytest.warns(UserWarning, match="'D' has no table"):
        network = read("bif", variables + tables)
    np.testing.assert_allclose(network.tables["C"][..., 0], [[0.9, 0.18], [0.45, 0.9 * 0.5 * 0.2]])


def with_node(element):
    return SAMPLES["xdsl"].replace("</nodes>", element + "</nodes>")


def test_deterministic_and_noisy_max_nodes(read):
    rain = {1: [0.5, 0.3, 0.2], 0: [0, 0, 1]}
    hose = {1: [0.6, 0.1, 0.3], 2: [0.1, 0.4, 0.5], 0: [0, 0, 1]}
    leak, states = [0.01, 0.04, 0.95], '<state id="high"/><state id="low"/><state id="none"/>'
    parameters = " ".join(str(p) for row in (*rain.values(), *hose.values(), leak) for p in row)
    network = read(
        "xdsl",
        with_node(
            f'<noisymax id="N">{states}<parents>Rain Hose</parents><strengths>1 0 1 2 0</strengths>'
            f'<parameters>{parameters}</parameters></noisymax><deterministic id="D">{states}'
            "<parents>Rain Hose</parents>"
            "<resultingstates>low low high none low none</resultingstates></deterministic>"
        ),
    )
    expected = np.zeros((2, 3, 3))
    for r, h, *levels in np.ndindex(2, 3, 3, 3, 3):
        expected[r, h, min(levels)] += rain[r][levels[0]] * hose[h][levels[1]] * leak[levels[2]]
    np.testing.assert_allclose(network.tables["N"], expected, atol=1e-15)
    assert network.tables["D"].argmax(axis=-1).tolist() == [[1, 1, 0], [2, 1, 2]]


def test_weighted_utilities(read):
    diagram = read(
        "xdsl",
        with_node(
            '<utility id="U"><parents>Rain</parents><utilities>10 0</utilities></utility>'
            '<utility id="V"><utilities>1</utilities></utility>'
            '<mau id="M"><parents>U V</parents><weights>3 -2</weights></mau>'
        ),
    )
    assert diagram.expected_utility() == pytest.approx(3 * 2 - 2)


def test_a_utility_counts_along_every_path_through_the_sums(read):
    utilities = "".join(f'<utility id="U{n}"><utilities>{n}</utilities></utility>' for n in (1, 100, 1000))
    sums = (
        '<mau id="M"><parents>U1 U100</parents><weights>2 3</weights></mau>'
        '<mau id="N"><parents>M U1</parents><weights>5 7</weights></mau>'
    )
    total = read("xdsl", with_node(utilities + sums)).expected_utility()
    assert total == pytest.approx(5 * (2 + 300) + 7 + 1000)
    with pytest.raises(cr.DataError, match="network.xdsl: .*finite"):
        read("xdsl", with_node(utilities + sums.replace("2 3", "2 1e308")))


def test_an_error_stays_short_however_long_the_names(read):
    name = "".join(chr(0x4E00 + at * 7 % 150) for at in range(50_000))
    with pytest.raises(cr.DataError, match="no node named") as refusal:
        read("bif", SAMPLES["bif"].replace("variable Rain", f"variable {name}").replace("Rain", name[::-1]))
    assert len(str(refusal.value)) < 1000


def test_hugin_classes_and_unlabelled_states(read):
    network = read(
        "net",
        """class Tank { inputs = (); node_size = (1 2);
        node Level { states = ("" ""); subtype = interval; state_values = (0 5 infinity); }
        potential (Level) { } }""",
    )
    assert network.query()["Level"] == {"0 - 5": 0.5, "5 - infinity": 0.5}


def test_general_factors_are_kept_as_they_are(read, folder):
    network = read("uai", "MARKOV 3  2 2 3  2  2 1 0  1 0   4 1 5 4 4   2 2 1")
    assert network.query("0")["0"]["0"] == pytest.approx(10 / 19)
    assert network.query("0").log_evidence == pytest.approx(np.log(19 * 3))
    network.write(folder / "again.uai")
    assert [f.table.tolist() for f in cr.Network.read(folder / "again.uai").factors] == [
        [[1, 5], [4, 4]],
        [2, 1],
    ]
    assert read("uai", SAMPLES["uai"].replace("2 0.2 0.8", "2 0.2 0.2")).query(
        "0"
    ).log_evidence == pytest.approx(np.log(0.4))
    with pytest.raises(cr.DataError, match="only UAI"):
        network.write(folder / "again.bif")


def test_evidence_files(read, folder):
    network, path = read("bif", SAMPLES["bif"]), folder / "case.evid"
    for text in ("2 1 2\n0 0\n", "1\n2 1 2 0 0"):
        path.write_text(text)
        assert files.read_evidence(path, network) == {"Hose": "NA", "Rain": "None"}
    path.write_text("1\n1 3")
    with pytest.raises(cr.DataError, match="line 2: .* from 0 to 2 for the state of 'Hose'"):
        files.read_evidence(path, network)


NAMES = st.text("aZ0_ ,;|(){}<&%/\\'\"\n\0é名", max_size=4) | st.sampled_from(
    ["table", "data", "a b", "a_b", "-->", '"', "1", "1e3", "*/", "x", "]"]
)


@pytest.mark.parametrize("suffix", ["bif", "xmlbif.gz", "net", "xdsl"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(NAMES, min_size=4, max_size=4, unique=True),
    st.lists(NAMES | st.integers(-1, 2) | st.booleans(), min_size=3, max_size=3, unique=True),
    st.integers(0, 10**6),
)
def test_any_names_and_every_bit_come_back(folder, suffix, nodes, labels, seed):
    generator = np.random.default_rng(seed)
    plain = with_random_tables(generator, random_arrows(generator, nodes, 0.7))
    states = {node: labels[: len(plain.states[node])] for node in nodes}
    network = cr.Network.from_arrays(states, plain.parents, plain.tables, name=nodes[0])
    network.write(path := folder / f"written.{suffix}")
    again = cr.Network.read(path)
    assert (again.states, again.parents) == (network.states, network.parents)
    assert all(np.array_equal(again.tables[node], network.tables[node]) for node in nodes)


@pytest.mark.parametrize("suffix", ["xdsl", "uai"])
def test_pyagrums_order_of_parents_is_written_and_recognised(read, folder, suffix):
    network, path = read("bif", SAMPLES["bif"]), folder / f"dialect.{suffix}"
    for dialect in ("standard", "pyagrum"):
        network.write(path, dialect=dialect)
        assert list(cr.Network.read(path).tables.values())[-1].tolist() == GRASS
    assert re.search(r"0.9 0.1 0.6 0.4|\n3 1 0 2 ", path.read_text())


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("bif", "0.6, 0.4", "0.6, 0.5", r"line 10: .*'Grass' for Rain=TRUE, Hose=<5 sum to 1.1"),
        ("bif", "0.6, 0.4", "1.5, -0.5", r"line 10: .*from 0 to 1"),
        ("bif", "0.6, 0.4", "0.6, 0.2, 0.2", r"line 10: .*needs 2 numbers, but has 3"),
        ("bif", "0.6, 0.4", "0.6, nan", r"line 10: .*'nan'"),
        ("bif", "0.2;\n  (TRUE, <5) 0.6,", "0.2, 0.6;\n  (TRUE, <5)", r"line 9: .*needs 2 numbers"),
        ("bif", "(TRUE, <5)", "(TRUE, <6)", r"line 10: There is no state of 'Hose' named '<6'"),
        ("bif", "(None, <5)", "(TRUE, <5)", r"line 13: .*Rain=TRUE, Hose=<5 is given a second time"),
        ("bif", "(None, <5) 0.9, 0.1;", "", r"line 7: .*Rain=None, Hose=<5 is missing"),
        ("bif", "| Rain, Hose", "| Rain, Hoes", r"line 7: There is no node named 'Hoes'"),
        ("bif", "( Rain ) { table", "( Rain | Grass ) { default", r"cycle: .*Rain.*Grass"),
        ("bif", "[ 3 ]", "[ 4 ]", r"line 3: 'Hose' declares 4 states"),
        ("bif", "probability ( Rain ) { table 0.2, 0.8; }", "", r"line 2: 'Rain' has no table"),
        ("net", "(0.5 0.3 0.2)", "(0.5 0.3 0.3)", r"line 6: .*'Hose' sum to 1.1"),
        ("net", "discrete", "continuous", r"line 3: cannot read 'continuous node Hose'"),
        ("net", "data = (0.5 0.3 0.2)", "model_data = (Poisson(1))", r"line 6: .*only an expression"),
        ("net", "data = (0.5", "date = (0.5", r"line 6: the table of 'Hose' has 'date', but no 'data'"),
        ("xmlbif", "0.2 0.8<", "0,2 0,8<", r"line 7: .*'0,2'"),
        ("xmlbif", "<!ELEMENT", '<!ENTITY a "0.2"> <!ELEMENT', r"line 2: the XML entity 'a' is not expanded"),
        ("xmlbif", "<!ELEMENT", '<!ENTITY a SYSTEM "beside.txt"> <!ELEMENT', r"line 2: the XML entity 'a'"),
        ("xdsl", '"dry"', '"wet"', r"line 5: 'Grass' has the state 'wet' twice"),
        ("xdsl", "</nodes>", '<equation id="E"/></nodes>', r"line 7: 'E' is a <equation> node"),
        ("uai", "3 0 1 2", "3 0 1 3", r"line 5: .*from 0 to 2"),
        ("uai", "2 0.2 0.8", "2 0.2 -0.8", r"line 9: table 1 has a negative entry"),
        ("uai", "2 3 2", "2 3000000000 2", r"more states in all than the limit"),
    ],
)
def test_errors_say_where(read, suffix, old, new, message):
    assert old in SAMPLES[suffix]
    with pytest.raises(cr.DataError, match=message):
        read(suffix, SAMPLES[suffix].replace(old, new))


@pytest.mark.parametrize("suffix", SAMPLES)
def test_a_cut_off_file_is_refused(read, suffix):
    text = SAMPLES[suffix].rstrip()
    for length in range(0, len(text), 3):
        with pytest.raises(cr.DataError, match=f"network.{suffix}"):
            read(suffix, text[:length])
    with pytest.raises(cr.DataError, match="cut-off gzip"):
        read(suffix, gzip.compress(text.encode())[:-9])


def test_limits_come_before_allocation(read, monkeypatch):
    names = [f"N{at}" for at in range(45)]
    variables = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}\n" for name in names)
    with pytest.raises(cr.DataError, match="line 46: .*the limit is 33,554,432"):
        read("bif", f"{variables}probability (N0 | {', '.join(names[1:])}) {{ default 0.5 0.5; }}")
    monkeypatch.setattr(xml_tree, "MOST_ELEMENTS", 100)
    with pytest.raises(cr.DataError, match="XML elements than the limit of 100"):
        read("xml", "<a>" * 101)
    monkeypatch.setattr(formats, "MOST_BYTES", 2**22)
    with pytest.raises(cr.DataError, match="limit of 4 MiB"):
        read("bif.gz", gzip.compress(bytes(2**24), 1))


def test_other_encodings_are_named_and_never_guessed(read):
    data = SAMPLES["net"].replace("wet", "våd").encode("latin-1")
    with pytest.raises(cr.DataError, match="line 4: .*encoding="):
        read("net", data)
    assert read("net", data, encoding="latin-1").states["Grass"] == ("våd", "dry")
