"""Diagrams and pages: what they hold, read back from the SVG and the HTML."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import AWKWARD, Parsed

import credent as cr
from credent.plots.diagram import Diagram, Edge, Node
from credent.plots.page import Code, Details, Notice, Page, Section, Table


def parts(diagram, kind):
    return ElementTree.fromstring(diagram.svg).findall(f"{{*}}g[@class='{kind}']")


def texts(element):
    return [text.text for text in element.findall(".//{*}text")]


def boxes(diagram):
    """Each box's left, top, right and bottom, by title."""
    found = {}
    for node in parts(diagram, "node"):
        centre = np.array(node.get("transform")[len("translate(") : -1].split(), float)
        size = np.array([node.find(".//{*}rect").get(key) for key in ("width", "height")], float)
        found[texts(node)[0]] = np.concatenate([centre - size / 2, centre + size / 2])
    return found


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sets(st.tuples(st.integers(0, 9), st.integers(0, 9)).filter(lambda pair: pair[0] < pair[1])))
def test_boxes_do_not_overlap_and_parents_lie_above(edges):
    diagram = Diagram([Node(at, ["x" * at], shape="box") for at in range(10)], edges)
    placed = boxes(diagram)
    assert len(parts(diagram, "edge")) == len(edges)
    assert all(placed[str(parent)][3] < placed[str(child)][1] for parent, child in edges)
    for a, b in itertools.combinations(placed.values(), 2):
        assert (a[2:] < b[:2]).any() or (b[2:] < a[:2]).any()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=20) | st.sampled_from([*AWKWARD, r"\N", "a\x00b", "\ud800"]))
def test_any_text_gives_the_same_elements(text):
    def tags(label):
        node = Node(label, [label], {label: 0.5}, plates=(label,))
        diagram = Diagram([node], [Edge(label, 0, label=label)], title=label)
        return [element.tag for element in ElementTree.fromstring(diagram.svg.encode()).iter()]

    assert tags(text) == tags("plain")


def test_bars_are_as_long_as_their_probabilities():
    (node,) = parts(Diagram([Node("rain", bars={"yes": 0.25, "no": 0.75})], []), "node")
    track, yes, _, no = (float(bar.get("width")) for bar in node.findall(".//{*}rect")[1:])
    assert (yes / track, no / track) == (0.25, 0.75)
    assert texts(node) == ["rain", "yes", "25.0%", "no", "75.0%"]


def test_the_least_probable_of_many_bars_are_pooled():
    (node,) = parts(Diagram([Node("n", bars={at: at / 190 for at in range(20)})], []), "node")
    assert texts(node)[1] == "9" and texts(node)[-2:] == ["9 others", "18.9%"]


def test_only_directed_edges_have_arrows():
    edges = parts(Diagram([], [("a", "b"), Edge("b", "c", 0.5, directed=False), ("c", "c")]), "edge")
    assert [edge.find(".//{*}polygon") is not None for edge in edges] == [True, False, True]


def test_saving(tmp_path):
    diagram = Diagram("ab", [("a", "b")])
    diagram.save(tmp_path / "d.svg")
    diagram.save(tmp_path / "d.html")
    assert (tmp_path / "d.svg").read_text() == diagram._repr_svg_()
    assert diagram.svg in (tmp_path / "d.html").read_text()
    with pytest.raises(cr.DataError, match=r"\.svg or \.html"):
        diagram.save(tmp_path / "d.png")
    with pytest.raises(cr.DataError, match="Cannot save"):
        diagram.save(tmp_path / "absent" / "d.svg")


@pytest.mark.parametrize("text", AWKWARD)
def test_a_page_shows_text_as_text(text):
    def page(t):
        blocks = [
            t,
            Notice(t, "bad", [t]),
            Table([t], [[t]], t),
            Code(t),
            Details(t, [Diagram([t], [], title=t)]),
        ]
        return Parsed(Page(t, [Section(t, blocks)], t).html())

    assert page(text).tags == page("plain").tags
    assert page(text).text == page("plain").text.replace("plain", text)


def test_a_page_that_fails_leaves_the_old_file(tmp_path):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    (path := tmp_path / "page.html").write_text("old")
    with pytest.raises(RuntimeError):
        Page("new", [Section("", [Table(["a"], [[Unprintable()]])])]).save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@cr.model
def radon(m, floor, county):
    m.mu = cr.Normal(0, sd=10)
    m.tau = cr.HalfNormal(sd=1)
    m.a = cr.Normal(m.mu, sd=m.tau, over=county)
    m.b = cr.Normal(0, sd=10)
    m.level = m.a[county] + m.b * floor
    m.y = cr.Normal(m.level, sd=1)


def test_the_plate_diagram():
    problem = radon(floor=[0, 1, 1], county=list("ppq")).given(y=[1, 2, 3])
    graph = problem.graph()
    edges = {(edge.source, edge.target) for edge in graph.edges}
    assert edges == {
        ("mu", "a"),
        ("tau", "a"),
        ("a", "level"),
        ("b", "level"),
        ("floor", "level"),
        ("level", "y"),
    }
    assert [name for name, node in graph.nodes.items() if node.shaded] == ["y"]
    assert graph.nodes["a"].plates == ("county (2)",) and graph.nodes["y"].plates == ("3 rows",)
    assert sorted(texts(plate)[0] for plate in parts(graph, "plate")) == ["3 rows", "county (2)"]
    assert "Normal(mean=mu, sd=tau)" in Parsed(problem._repr_html_()).text


def test_an_intervention_cuts_the_edges_into_a_variable():
    graph = radon(floor=[0, 1, 1], county=list("ppq")).do(a=0.5).graph()
    edges = {(edge.source, edge.target) for edge in graph.edges}
    assert ("a", "level") in edges and not any(child == "a" for _, child in edges)
