"""Remakes docs/pictures from the manual's own code: `python tools/make_pictures.py`.

The tests run each page that has pictures in a temporary folder, and the figures that it saves there are
copied with fewer colours. If an example fails, no picture changes.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    matplotlib.rcParams["savefig.dpi"] = 130
    with TemporaryDirectory() as folder:
        pages = [page for page in ROOT.glob("docs/*.md") if b"](pictures/" in page.read_bytes()]
        tests = [f"{ROOT}/tests/test_docs.py::test_the_examples_run[{page.name}]" for page in pages]
        if failure := pytest.main([*tests, "-q", "--basetemp", folder]):
            sys.exit(failure)
        for path in Path(folder).rglob("*.png"):
            picture = Image.open(path).convert("RGB").quantize(192, Image.Quantize.MAXCOVERAGE)
            picture.save(ROOT / "docs" / "pictures" / path.name, optimize=True)
