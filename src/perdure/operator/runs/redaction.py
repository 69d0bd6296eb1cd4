"""Taking users' data out of events that are about to leave the engine.

Either every payload goes, or the fields with certain names. A named field's value is also hidden
wherever else it turns up, since code passes it on as a bare argument or quotes it in an error.
Hidden values keep their types, so that a history which does not branch on them still replays.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import History

from perdure.operator.runs.payloads import JSON_ENCODINGS

HIDDEN = "[REDACTED]"
# A shorter value, such as "CZ" or 1, would be found in much that has nothing to do with it.
SHORTEST_SOUGHT = 4
# The fields outside payloads in which people and programs write freely.
_FREE_TEXT = frozenset({"message", "stack_trace", "reason", "cause", "control"})


def hide_everything(history: History) -> int:
    """Return how many payloads and texts were changed."""
    return _rewrite(history, lambda _: HIDDEN, lambda _: HIDDEN)


def hide_fields(history: History, names: Collection[str]) -> int:
    """Names match in any case and style: `card_number` is also `cardNumber`."""
    wanted = {_plainly(name) for name in names}
    secrets: set[str] = set()

    def blank(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: blank(each) for key, each in value.items()}
        if isinstance(value, list):
            return [blank(each) for each in value]
        if value is not None and not isinstance(value, bool):
            secrets.add(str(value))
        return _blank(value)

    def collect(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: (blank if _plainly(k) in wanted else collect)(v) for k, v in value.items()}
        return [collect(each) for each in value] if isinstance(value, list) else value

    before = [payload.data for payload, _ in _payloads(history)]
    for payload, name in _payloads(history):  # A memo's entry is named outside its payload.
        _change(payload, blank if _plainly(name) in wanted else collect)
    sought = _Sought(secrets)

    def scrub(value: Any) -> Any:
        if isinstance(value, dict):
            return {scrub(key): scrub(each) for key, each in value.items()}
        if isinstance(value, list):
            return [scrub(each) for each in value]
        if isinstance(value, str):
            return sought.hide_in(value)
        return _blank(value) if str(value) in sought.texts else value

    return _rewrite(history, scrub, scrub, before)


class _Sought:
    """Texts to find within others. A regular expression would try each of thousands in turn."""

    def __init__(self, texts: set[str]) -> None:
        self.texts = {text for text in texts if len(text) >= SHORTEST_SOUGHT}
        self._lengths = defaultdict[str, set[int]](set)
        for text in self.texts:
            self._lengths[text[:SHORTEST_SOUGHT]].add(len(text))

    def hide_in(self, text: str) -> str:
        parts, hidden_to = [], 0
        for at in range(len(text)):
            for length in self._lengths.get(text[at : at + SHORTEST_SOUGHT], ()):
                if at + length <= len(text) and text[at : at + length] in self.texts:
                    if at >= hidden_to:  # Those that overlap go together.
                        parts += [text[hidden_to:at], HIDDEN]
                    hidden_to = max(hidden_to, at + length)
        return "".join(parts) + text[hidden_to:]


def _rewrite(
    history: History,
    of_value: Callable[[Any], Any],
    of_text: Callable[[str], str],
    before: list[bytes] | None = None,
) -> int:
    changed = 0
    for place, (payload, _) in enumerate(_payloads(history)):
        old = before[place] if before else payload.data
        _change(payload, of_value)
        changed += payload.data != old
    for message, _ in _messages(history):
        for field, text in message.ListFields():
            if field.name in _FREE_TEXT and isinstance(text, str) and of_text(text) != text:
                setattr(message, field.name, of_text(text))
                changed += 1
    return changed


def _change(payload: Payload, rewrite: Callable[[Any], Any]) -> None:
    """A payload that cannot be read may hold anything, so all of it goes."""
    if not payload.data:
        return
    try:
        if payload.metadata.get("encoding") not in JSON_ENCODINGS:
            raise ValueError("it is not JSON")
        value = msgspec.json.decode(payload.data)
        if (new := rewrite(value)) != value:
            payload.data = msgspec.json.encode(new)
    except ValueError, RecursionError:
        payload.data = msgspec.json.encode(HIDDEN)


def _blank(value: Any) -> Any:
    return HIDDEN if isinstance(value, str) else None if value is None else type(value)()


def _plainly(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _payloads(history: History) -> Iterator[tuple[Payload, str]]:
    return ((each, name) for each, name in _messages(history) if isinstance(each, Payload))


def _messages(message: Message, name: str = "") -> Iterator[tuple[Message, str]]:
    """It and all within it, each with its key if it is a map's value. The order never varies."""
    yield message, name
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        if not field.message_type.GetOptions().map_entry:
            for each in value if field.is_repeated else (value,):
                yield from _messages(each)
        elif field.message_type.fields_by_name["value"].message_type:
            for key in sorted(value):
                yield from _messages(value[key], str(key))
