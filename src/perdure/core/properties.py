"""What a workflow records about itself: markers, its memo and its search attributes."""

from collections.abc import Mapping

import msgspec
from google.protobuf.internal.containers import MessageMap
from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Memo, Payload, SearchAttributes

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import fields
from perdure.core.commands import Apply, Completion
from perdure.core.records import Details
from perdure.core.workflow import Workflow


def plan_marker(completion: Completion, command: Command) -> Apply:
    """Markers carry local activities' results, patches and side effects."""
    asked = command.record_marker_command_attributes
    fields.check_name("marker_name", asked.marker_name)
    for details in asked.details.values():
        fields.check_size("the marker", details)

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_MARKER_RECORDED, command)
        marker = event.marker_recorded_event_attributes
        marker.marker_name = asked.marker_name
        marker.workflow_task_completed_event_id = completion.event_id
        marker.details.MergeFrom(asked.details)
        fields.copy_fields(asked, marker, "header", "failure")

    return apply


def plan_memo(completion: Completion, command: Command) -> Apply:
    upserted = command.modify_workflow_properties_command_attributes.upserted_memo
    if not upserted.fields:
        raise InvalidArgument("upserted_memo is empty")
    memo = Memo.FromString(completion.details.memo)
    _upsert(memo.fields, upserted.fields)
    fields.check_size("the memo", memo)
    details = msgspec.structs.replace(completion.details, memo=memo.SerializeToString())
    completion.details = details

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED, command)
        modified = event.workflow_properties_modified_event_attributes
        modified.workflow_task_completed_event_id = completion.event_id
        modified.upserted_memo.CopyFrom(upserted)
        _set_details(completion.workflow, details)

    return apply


def plan_search_attributes(completion: Completion, command: Command) -> Apply:
    upserted = command.upsert_workflow_search_attributes_command_attributes.search_attributes
    if not upserted.indexed_fields:
        raise InvalidArgument("search_attributes is empty")
    merged = SearchAttributes.FromString(completion.details.search_attributes)
    _upsert(merged.indexed_fields, upserted.indexed_fields)
    fields.check_size("the search attributes", merged)
    details = msgspec.structs.replace(
        completion.details, search_attributes=merged.SerializeToString()
    )
    completion.details = details

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES, command)
        upsert = event.upsert_workflow_search_attributes_event_attributes
        upsert.workflow_task_completed_event_id = completion.event_id
        upsert.search_attributes.CopyFrom(upserted)
        _set_details(completion.workflow, details)

    return apply


def _upsert(values: "MessageMap[str, Payload]", upserted: Mapping[str, Payload]) -> None:
    for key, payload in upserted.items():
        if not _means_removal(payload):
            values[key].CopyFrom(payload)
        elif key in values:
            del values[key]


def _means_removal(payload: Payload) -> bool:
    encoding = payload.metadata.get("encoding")
    return encoding == b"binary/null" or (
        encoding == b"json/plain" and payload.data in (b"null", b"[]")
    )


def _set_details(workflow: Workflow, details: Details) -> None:
    workflow.run.details = details
    workflow.changes.details.add(workflow.run.run_id)
