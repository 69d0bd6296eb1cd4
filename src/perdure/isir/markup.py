"""XML from outside: no entities, no document types, and libxml2's limits on depth and size."""

from collections.abc import Callable
from typing import Any

from lxml import etree

from perdure.api.errors import PerdureError

Element = etree._Element

# A tree of this much stays in the processor's cache, so is built, read and freed a quarter faster.
PIECE_BYTES = 32 << 10
_SAFELY: dict[str, Any] = {
    "resolve_entities": False,
    "no_network": True,
    "remove_comments": True,
    "remove_pis": True,
    "collect_ids": False,
}
_TEXT_PARSER: etree.XMLParser = etree.XMLParser(encoding="utf-8", **_SAFELY)


class Unreadable(PerdureError):
    """Not what the register's protocol allows. The message never quotes a person's data."""


def parse(document: bytes, what: str, tag: str, take: Callable[[Element], None]) -> Element:
    """Each child but the last of the element `tag` is given to `take`, and left out of the tree."""
    parser = etree.XMLPullParser(["start"], tag=tag, **_SAFELY)
    parents: list[Any] = []
    try:
        for start in range(0, len(document), PIECE_BYTES):
            parser.feed(document[start : start + PIECE_BYTES])
            # At an unknown entity lxml raises nothing, and takes the next piece for a new document.
            if faults := parser.feed_error_log.filter_from_errors():
                raise _malformed(what, faults[0].line, faults[0].column)
            parents += [element for _, element in parser.read_events()]
            if len(parents) > 1:
                raise Unreadable(f"{what} has more than one {etree.QName(tag).localname}")
            for parent in parents:
                _take_all_but_last(parent, take)
        root = parser.close()
    except etree.XMLSyntaxError as error:
        raise _malformed(what, *error.position) from None
    if root.getroottree().docinfo.internalDTD is not None:
        raise Unreadable(f"{what} declares a document type")
    return root


def parse_text(document: str, what: str) -> Element:
    """It is text already, whatever encoding it declares. So searching it is enough, and quicker."""
    if "<!DOCTYPE" in document:
        raise Unreadable(f"{what} declares a document type")
    try:
        return etree.fromstring(document.encode(), _TEXT_PARSER)
    except etree.XMLSyntaxError as error:
        raise _malformed(what, *error.position) from None


def _take_all_but_last(parent: Element, take: Callable[[Element], None]) -> None:
    """The last may not be whole yet, and the parser is still writing to it."""
    for child in parent[:-1]:
        take(child)
    del parent[:-1]


def _malformed(what: str, line: int, column: int) -> Unreadable:
    return Unreadable(f"{what} is not well-formed XML (line {line}, column {column})")
