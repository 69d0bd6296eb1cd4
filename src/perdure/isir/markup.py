"""XML from outside: no entities, no document types, and libxml2's limits on depth and size."""

from lxml import etree

from perdure.api.errors import PerdureError

Element = etree._Element


class Unreadable(PerdureError):
    """Not what the register's protocol allows. The message never quotes a person's data."""


def parse(document: bytes, what: str) -> Element:
    root = _parse(document, _parser(None), what)
    if root.getroottree().docinfo.internalDTD is not None:
        raise Unreadable(f"{what} declares a document type")
    return root


def parse_text(document: str, what: str) -> Element:
    """It is text already, whatever encoding it declares. So searching it is enough, and quicker."""
    if "<!DOCTYPE" in document:
        raise Unreadable(f"{what} declares a document type")
    return _parse(document.encode(), _TEXT_PARSER, what)


def _parse(document: bytes, parser: etree.XMLParser, what: str) -> Element:
    try:
        return etree.fromstring(document, parser)
    except etree.XMLSyntaxError as error:
        line, column = error.position
        raise Unreadable(f"{what} is not well-formed XML (line {line}, column {column})") from None


def _parser(encoding: str | None) -> etree.XMLParser:
    return etree.XMLParser(
        encoding=encoding,
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )


_TEXT_PARSER = _parser("utf-8")
