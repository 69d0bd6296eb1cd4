"""XML from outside: no entities, no document types, and libxml2's limits on depth and size."""

from lxml import etree

from perdure.api.errors import PerdureError

Element = etree._Element


class Unreadable(PerdureError):
    """Not what the register's protocol allows. The message never quotes a person's data."""


def parser(encoding: str | None = None) -> etree.XMLParser:
    return etree.XMLParser(
        encoding=encoding,
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )


def parse(document: bytes, using: etree.XMLParser, what: str) -> Element:
    try:
        root = etree.fromstring(document, using)
    except etree.XMLSyntaxError as error:
        line, column = error.position
        raise Unreadable(f"{what} is not well-formed XML (line {line}, column {column})") from None
    if root.getroottree().docinfo.internalDTD is not None:
        raise Unreadable(f"{what} declares a document type")
    return root
