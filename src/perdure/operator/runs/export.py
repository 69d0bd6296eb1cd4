"""A run's history as one JSON document, for replay, archives and incident reports.

Its `events` are in Temporal's JSON form, so either SDK replays the document as it is.
"""

import asyncio
import hashlib
import json
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.history.v1 import History

from perdure.api.errors import InvalidArgument
from perdure.core.history import span_of
from perdure.engine import histories
from perdure.operator.desk import Desk
from perdure.operator.reports import moment
from perdure.operator.reports.histories import Export, Integrity, Redaction
from perdure.operator.runs import redaction
from perdure.operator.runs.lookup import find_run
from perdure.operator.runs.rendering import Convert, renderer, text_of, time_text
from perdure.operator.runs.summaries import STATUSES

SCHEMA, SCHEMA_VERSION = "perdure.history-export", 1


async def export_history(
    desk: Desk,
    workflow_id: str,
    run_id: str = "",
    redact_fields: str = "",
    redact_payloads: bool = False,
) -> Export:
    """Export a run's history. `redact_fields` names the fields to hide, with commas between."""
    names = [name.strip() for name in redact_fields.split(",") if name.strip()]
    if not all(any(map(str.isalnum, name)) for name in names):
        raise InvalidArgument("redact_fields takes the names of fields, and no patterns")
    run, whole = await find_run(desk, workflow_id, run_id), History()
    async for page in histories.pages(desk.node.database, span_of(run, 1)):
        whole.events.extend(page.events)
    exported_at = moment(desk.node.clock.now())

    def write() -> Export:
        export = Export(
            schema=SCHEMA,
            schema_version=SCHEMA_VERSION,
            exported_at=exported_at,
            namespace=desk.namespace.name,
            workflow_id=workflow_id,
            run_id=run.run_id,
            workflow_type=run.type,
            status=STATUSES[run.status],
            history_complete=bool(run.closed_at),
            event_count=len(whole.events),
            redaction=_redact(whole, names, redact_payloads),
            integrity=Integrity("sha256", ""),
            events=list(map(as_json, whole.events)),
        )
        heading = msgspec.to_builtins(msgspec.structs.replace(export, events=[]))
        integrity = Integrity("sha256", checksum_of(heading | {"events": export.events}))
        return msgspec.structs.replace(export, integrity=integrity)

    return await asyncio.to_thread(write)  # A long history takes seconds.


def checksum_of(document: dict[str, Any]) -> str:
    covered = {name: value for name, value in document.items() if name != "integrity"}
    return hashlib.sha256(msgspec.json.encode(covered, order="sorted")).hexdigest()


def _in_json(field: FieldDescriptor) -> Convert | None:
    """Where protobuf's JSON form differs from plain data. What is rare is left to the library."""
    if (kind := field.message_type) is None:
        if field.cpp_type in (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64):
            return str
        if field.cpp_type == FieldDescriptor.CPPTYPE_DOUBLE:
            return _portable
        return None
    if kind is Timestamp.DESCRIPTOR:
        return time_text
    if kind is Duration.DESCRIPTOR:
        return lambda span: text_of(Duration, span.seconds, span.nanos)
    has_floats = any(each.cpp_type == FieldDescriptor.CPPTYPE_FLOAT for each in kind.fields)
    if has_floats or kind.file.package == "google.protobuf":
        return lambda message: _portable(json_format.MessageToDict(message))
    return None


# What `MessageToDict` gives, only sooner.
as_json = renderer(lambda field: field.json_name, _in_json)


def _portable(value: Any) -> Any:
    """Numbers as every JSON tool writes them back, and so computes the same checksum.

    Most write 2.0 as 2. They differ over exponents, so such a number is text, as protobuf allows.
    """
    if isinstance(value, dict):
        return {name: _portable(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_portable, value))
    if not isinstance(value, float):
        return value
    if value and not 1e-4 <= abs(value) < 1e15:
        return json.dumps(value)
    return int(value) if value.is_integer() else value


def _redact(history: History, names: list[str], everything: bool) -> Redaction:
    if everything:
        return Redaction(True, "payloads", [], redaction.hide_everything(history))
    if names:
        return Redaction(True, "fields", names, redaction.hide_fields(history, names))
    return Redaction(False, "none", [], 0)
