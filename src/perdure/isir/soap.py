"""The register's SOAP messages. Anything but a whole reply that says OK is an error."""

from contextlib import suppress
from functools import partial

import msgspec

from perdure.api.errors import PerdureError
from perdure.isir import events, markup
from perdure.isir.markup import Element, Unreadable

ENVELOPE = "http://schemas.xmlsoap.org/soap/envelope/"
TYPES = "http://isirpublicws.cca.cz/types/"

_ANSWER = "getIsirWsPublicDataResponse"
_LARGEST_ID = 2**63 - 1
_QUOTED_CHARACTERS = 200


class Refused(PerdureError):
    """The service answered with an error code or a fault. Neither says that there is no data."""


class Received(msgspec.Struct, frozen=True, gc=False):
    event: events.Event
    raw: bytes


def events_request(after: int) -> bytes:
    name = "t:getIsirWsPublicIdDataRequest"
    body = f'<{name} xmlns:t="{TYPES}"><idPodnetu>{after:d}</idPodnetu></{name}>'
    return f'<s:Envelope xmlns:s="{ENVELOPE}"><s:Body>{body}</s:Body></s:Envelope>'.encode()


def read_events(reply: bytes) -> list[Received]:
    """In ascending order, with gaps. An empty list means that there is nothing newer."""
    received: list[Received] = []
    tag = f"{{{TYPES}}}{_ANSWER}"
    answer = _message(markup.parse(reply, "the reply", tag, partial(_receive, received)))
    if answer.tag != tag:
        raise Unreadable(f"the reply is not a {_ANSWER}")
    if [each.tag for each in answer] != ["status"]:
        raise Unreadable("the reply does not end with a status")
    [status] = answer
    if [each.text for each in status.findall("stav")] != ["OK"] or status.findtext("kodChyby"):
        raise Refused(f"the service answered with the status {_quote(status)}")
    return received


def raise_fault(reply: bytes) -> None:
    """An error's status may come with a fault that says why, or with any page at all."""
    with suppress(Unreadable):
        read_events(reply)


def _receive(received: list[Received], data: Element) -> None:
    # A field that the schema lacks is kept, for a later projector to use.
    elements = list(data.iterdescendants())
    fields = {each.tag: each.text or "" for each in elements}
    if len(elements) != len(data):
        raise Unreadable("an event of the reply has markup where text belongs")
    if data.tag != "data" or len(fields) != len(elements):
        raise Unreadable(f"item {len(received) + 1} of the reply is not one event")
    try:
        raw = msgspec.json.encode(fields)
        event = events.decode(raw)
    except (msgspec.ValidationError, TypeError) as error:  # An entity's tag is not text.
        raise Unreadable(f"event {len(received) + 1} of the reply: {error}") from None
    if not (received[-1].event.id if received else -1) < event.id <= _LARGEST_ID:
        raise Unreadable(f"the reply has event {event.id} out of order, or out of range")
    received.append(Received(event, raw))


def _message(envelope: Element) -> Element:
    contents = envelope.findall(f"{{{ENVELOPE}}}Body/*")
    if envelope.tag != f"{{{ENVELOPE}}}Envelope" or len(contents) != 1:
        raise Unreadable("the reply is not a SOAP envelope with one message")
    [message] = contents
    if message.tag == f"{{{ENVELOPE}}}Fault":
        raise Refused(f"the service answered with a fault: {_quote(message)}")
    return message


def _quote(element: Element) -> str:
    return repr(" ".join(" ".join(element.itertext()).split())[:_QUOTED_CHARACTERS])
