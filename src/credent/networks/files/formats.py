"""From a path to the right reader or writer."""

import gzip
import io
import zlib
from pathlib import Path

from credent.errors import DataError
from credent.networks.files import bif, hugin, names, uai, xdsl, xml_tree, xmlbif
from credent.networks.files.draft import Draft
from credent.networks.influence import InfluenceDiagram
from credent.networks.network import Network
from credent.replacing import path_of, replacing

MOST_BYTES = 2**28
_BLOCK = 2**22
_FORMATS = {
    "bif": "bif",
    "xmlbif": "xmlbif",
    "bifxml": "xmlbif",
    "xml": "xmlbif",
    "net": "net",
    "hugin": "net",
    "xdsl": "xdsl",
    "uai": "uai",
}


def read(
    path: str | Path, format: str | None = None, *, dialect: str | None = None, encoding: str | None = None
) -> Network | InfluenceDiagram:
    """The network in a file, or the influence diagram if it has decisions or utilities.

    Args:
        format: "bif", "xmlbif", "net", "xdsl" or "uai", if the file's suffix does not say.
        dialect: "standard" or "pyagrum", as for `write`. Files that pyAgrum wrote are recognised without it.
        encoding: The text's encoding, if it is not UTF-8 and the file does not declare it.
    """
    path = path_of(path)
    draft, data = Draft(str(path)), _contents(path)
    for_pyagrum = None if dialect is None else _is_pyagrum(dialect)
    encoding = None if encoding is None else str(encoding)
    # Some programs save XMLBIF as .bif.
    is_xml = data[:200].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
    chosen = "xmlbif" if is_xml else _format(path, format)
    if chosen in ("xmlbif", "xdsl"):
        root = xml_tree.parse(data, encoding, draft)
        if root.tag == "smile":
            xdsl.read(root, draft, for_pyagrum)
        else:
            xmlbif.read(root, draft)
    elif chosen == "uai":
        uai.read(_text(data, encoding, draft), draft, for_pyagrum)
    else:
        (bif if chosen == "bif" else hugin).read(_text(data, encoding, draft), draft)
    names.restore(draft, data)
    return draft.build()


def read_evidence(path: str | Path, network: Network) -> dict:
    """The observations in a UAI evidence file, as `{node: state}`. It counts nodes and states from 0."""
    draft = Draft(str(path))
    return uai.read_evidence(_text(_contents(path_of(path)), None, draft), draft, network)


def write(
    model: Network | InfluenceDiagram,
    path: str | Path,
    format: str | None = None,
    *,
    dialect: str = "standard",
) -> None:
    """Write a file in the format of its suffix, gzipped if it ends in .gz. A failure leaves the old file.

    In XDSL and UAI files pyAgrum takes a node's parents in the opposite order to the formats' own programs,
    so no such file suits both. `dialect="pyagrum"` writes them in its order.
    """
    path, draft, for_pyagrum = path_of(path), Draft.of(model, str(path)), _is_pyagrum(dialect)
    chosen = _format(path, format)
    if draft.factors and chosen != "uai":
        raise draft.error(None, "only UAI files hold factors that are not conditional tables. Use .uai.")
    if not draft.factors and set(draft.kinds.values()) != {"chance"} and chosen in ("bif", "uai"):
        raise draft.error(None, "this format holds no decisions or utilities. Use .xmlbif, .xdsl or .net.")
    if chosen == "uai":
        lines = uai.write(draft, for_pyagrum)
    elif chosen == "xdsl":
        lines = xdsl.write(draft, names.respell(draft, names.SPELLINGS[chosen]), for_pyagrum)
    else:
        writer = {"bif": bif.write, "net": hugin.write, "xmlbif": xmlbif.write}[chosen]
        lines = writer(draft, names.respell(draft, names.SPELLINGS[chosen]))
    data = "\n".join([*lines, ""]).encode()
    if path.suffix.lower() == ".gz":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def _format(path: Path, asked: str | None) -> str:
    name = str(asked or Path(path.name.lower().removesuffix(".gz")).suffix).lower().lstrip(".")
    if name not in _FORMATS:
        raise DataError(
            f"{path}: '{name}' is not a network format. End the name in .bif, .xmlbif, .net, .xdsl or .uai, "
            "or give one of those as format=."
        )
    return _FORMATS[name]


def _is_pyagrum(dialect: str) -> bool:
    if str(dialect).lower() not in ("standard", "pyagrum"):
        raise DataError(f"The dialect must be 'standard' or 'pyagrum', but it is {dialect!r}.")
    return dialect.lower() == "pyagrum"


def _contents(path: Path) -> bytes:
    """A file's bytes, unzipped. It is read in blocks, so that reading stops at the limit."""
    blocks: list[bytes] = []
    try:
        with path.open("rb") as file:
            stream: io.BufferedIOBase = (
                gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            )
            while block := stream.read(_BLOCK):
                blocks.append(block)
                if len(blocks) * _BLOCK > MOST_BYTES:
                    raise DataError(f"{path} holds more than the limit of {MOST_BYTES >> 20} MiB of text.")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is a damaged or cut-off gzip file ({error}). Use another copy.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    return b"".join(blocks)


def _text(data: bytes, encoding: str | None, draft: Draft) -> str:
    # A stray byte in a comment or a description does no harm, and one in a name is caught there.
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8-sig", errors="replace").read()
    except (LookupError, UnicodeError) as error:
        raise draft.error(None, f"cannot use that encoding ({error}).") from None
    if "\0" in text:
        raise draft.error(
            None, "this is not UTF-8 text. Save it so, or name its encoding, as in encoding='utf-16'."
        )
    return text
