"""The register's SOAP messages. Anything but a whole reply that says OK is an error."""

from contextlib import suppress

import msgspec

from perdure.api.errors import PerdureError
from perdure.isir import events, markup
from perdure.isir.markup import Element, Unreadable

ENVELOPE = "http://schemas.xmlsoap.org/soap/envelope/"
TYPES = "http://isirpublicws.cca.cz/types/"

_LARGEST_ID = 2**63 - 1
_QUOTED_CHARACTERS = 200


class Refused(PerdureError):
    """The service answered with an error code or a fault. Neither says that there is no data."""


class Received(msgspec.Struct, frozen=True, gc=False):
    event: events.Event
    raw: bytes


def events_request(after: int) -> bytes:
    return _request("getIsirWsPublicIdDataRequest", f"<idPodnetu>{after:d}</idPodnetu>")


def read_events(reply: bytes) -> list[Received]:
    """In ascending order, with gaps. An empty list means that there is nothing newer."""
    answer = _answer(reply, "getIsirWsPublicDataResponse")
    if answer.xpath("boolean(data/*/*)"):
        raise Unreadable("an event of the reply has markup where text belongs")
    received: list[Received] = []
    last_id = -1
    for data in answer[:-1]:
        # A field that the schema lacks is kept, for a later projector to use.
        fields = {child.tag: child.text or "" for child in data}
        if data.tag != "data" or len(fields) != len(data):
            raise Unreadable(f"item {len(received) + 1} of the reply is not one event")
        try:
            raw = msgspec.json.encode(fields)
            event = events.decode(raw)
        except msgspec.ValidationError as error:
            raise Unreadable(f"event {len(received) + 1} of the reply: {error}") from None
        if not last_id < event.id <= _LARGEST_ID:
            raise Unreadable(f"the reply has event {event.id} out of order, or out of range")
        last_id = event.id
        received.append(Received(event, raw))
    return received


def raise_fault(reply: bytes) -> None:
    """An error's status may come with a fault that says why, or with any page at all."""
    with suppress(Unreadable):
        _message(reply)


def _request(name: str, content: str) -> bytes:
    body = f'<t:{name} xmlns:t="{TYPES}">{content}</t:{name}>'
    return f'<s:Envelope xmlns:s="{ENVELOPE}"><s:Body>{body}</s:Body></s:Envelope>'.encode()


def _message(reply: bytes) -> Element:
    envelope = markup.parse(reply, "the reply")
    contents = envelope.findall(f"{{{ENVELOPE}}}Body/*")
    if envelope.tag != f"{{{ENVELOPE}}}Envelope" or len(contents) != 1:
        raise Unreadable("the reply is not a SOAP envelope with one message")
    [message] = contents
    if message.tag == f"{{{ENVELOPE}}}Fault":
        raise Refused(f"the service answered with a fault: {_quote(message)}")
    return message


def _answer(reply: bytes, name: str) -> Element:
    """The message, whose last child is a status of OK."""
    answer = _message(reply)
    if answer.tag != f"{{{TYPES}}}{name}":
        raise Unreadable(f"the reply is not a {name}")
    if not len(answer) or (status := answer[-1]).tag != "status":
        raise Unreadable("the reply does not end with a status")
    if [each.text for each in status.findall("stav")] != ["OK"] or status.findtext("kodChyby"):
        raise Refused(f"the service answered with the status {_quote(status)}")
    return answer


def _quote(element: Element) -> str:
    return repr(" ".join(" ".join(element.itertext()).split())[:_QUOTED_CHARACTERS])
