"""The manual's examples run and print what it shows, its links resolve, and its reference matches the code.

A page's ```python blocks run in order, in one namespace. A block fenced as ```py does not run. An ```output
block holds what the code before it prints, with `...` for any text. Draws differ between kinds of processor,
so in an ```output sampled block a decimal may be out by a tenth of the largest on its line, and whole numbers
are not compared.
"""

import re
import runpy
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import credent as cr

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d[\d,]*(\.\d+)?")


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    return re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def assert_printed(printed, shown, is_sampled):
    if is_sampled:
        for lines in zip(printed.splitlines(), shown.splitlines(), strict=False):
            found, stated = ([float(n[0]) for n in NUMBER.finditer(line) if n[1]] for line in lines)
            assert found == pytest.approx(stated, abs=max(map(abs, stated), default=0) / 10), printed
        printed, shown = NUMBER.sub("#", printed), NUMBER.sub("#", shown)
    assert OutputChecker().check_output(shown, printed, ELLIPSIS | NORMALIZE_WHITESPACE), printed


@pytest.mark.filterwarnings("error::credent.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace, printed = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, ""
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            # Blank lines in front make a traceback point at the right line of the page.
            source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
            exec(compile(source, str(page), "exec"), namespace)
            printed = capsys.readouterr().out
        elif block[1].startswith("output"):
            assert_printed(printed, block[2], block[1].endswith("sampled"))
    plt.close("all")
    pictures = {Path(link).name for link in links(page) if link.startswith("pictures/")}
    assert pictures <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("printed", "is_sampled"), [("mean 0.51", False), ("mean 0.60", True), ("sd 0.50", True), ("mean", True)]
)
def test_a_wrong_output_is_caught(printed, is_sampled):
    with pytest.raises(AssertionError):
        assert_printed(printed, "mean 0.50", is_sampled)


def test_the_tutorial_states_only_decimals_that_its_examples_show():
    page = DOCS / "tutorial.md"
    shown = " ".join(body for _, body in BLOCK.findall(page.read_text(encoding="utf-8")))
    assert set(re.findall(r"\d+\.\d+", prose(page))) <= set(re.findall(r"\d+\.\d+", shown))


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("[be]*/README.md")],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_and_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_index_lists_every_page():
    assert {page.name for page in PAGES} - set(links(DOCS / "README.md")) == {"README.md"}


def test_the_reference_matches_the_code():
    written = runpy.run_path(ROOT / "tools" / "make_reference.py")["reference"]()
    assert [name for name in cr.__all__ if not re.search(rf"`cr\.{name}\b", written)] == []
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == written, "Run tools/make_reference.py."
