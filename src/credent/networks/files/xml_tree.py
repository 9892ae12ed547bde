"""XML as a tree whose elements know their lines. No entity is expanded, and nothing is fetched."""

from itertools import count
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from credent.networks.files.draft import Draft

_LINE = " line"  # No real attribute's name has a space.
# An element takes a hundred times the memory of its shortest text.
MOST_ELEMENTS = 2**21


def parse(data: bytes, encoding: str | None, draft: Draft) -> Element:
    """The root element. Tags and attribute names are put in lower case."""
    builder, parser, elements = TreeBuilder(), expat.ParserCreate(encoding), count(1)

    def start(tag: str, attributes: dict[str, Any]) -> None:
        if next(elements) > MOST_ELEMENTS:
            complaint = f"there are more XML elements than the limit of {MOST_ELEMENTS:,}. Use BIF."
            raise draft.error(parser.CurrentLineNumber, complaint)
        lowered = {name.lower(): value for name, value in attributes.items()}
        builder.start(tag.lower(), {**lowered, _LINE: parser.CurrentLineNumber})

    def refuse_entity(name: str, *_: Any) -> NoReturn:
        complaint = f"the XML entity '{name}' is not expanded. Write its text in its place."
        raise draft.error(parser.CurrentLineNumber, complaint)

    parser.buffer_text = True
    parser.specified_attributes = True
    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        remedy = "Check the tags and the encoding there, and whether the file was cut off."
        raise draft.error(error.lineno, f"bad XML ({expat.ErrorString(error.code)}). {remedy}") from None
    except (LookupError, ValueError) as error:
        raise draft.error(1, f"cannot use its encoding ({error}). Save it as UTF-8.") from None
    return builder.close()


def line(element: Element) -> int:
    return int(element.attrib[_LINE])


def text_of(parent: Element, tag: str, draft: Draft) -> str:
    """The text of the one child with this tag, or nothing if there is none."""
    children = parent.findall(tag)
    if len(children) > 1:
        raise draft.error(line(children[1]), f"<{parent.tag}> has a second <{tag}>. Remove one.")
    return (children[0].text or "").strip() if children else ""
