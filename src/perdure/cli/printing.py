"""Tables, JSON and times, as commands print them."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import msgspec

type Record = Mapping[str, object]


def timestamp(instant: int) -> str:
    return datetime.fromtimestamp(instant / 1e9, UTC).isoformat(timespec="milliseconds")


def when(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z" if moment else None


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(records: Sequence[Record], if_empty: str) -> None:
    if not records:
        print(if_empty)
        return
    rows = [[name.upper() for name in records[0]]]
    rows += [[printable(value) for value in record.values()] for record in records]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def printable(value: object) -> str:
    text = "-" if value is None or value == "" else str(value)
    # Quoted if need be, so that a workflow ID cannot forge a line or drive the terminal.
    return text if text.isprintable() else repr(text)
