"""What a workflow records about itself: markers, its memo and its search attributes."""

from collections.abc import Mapping

import msgspec
from google.protobuf.internal.containers import MessageMap
from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Memo, Payload, SearchAttributes

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import attributes, fields
from perdure.core.commands import Apply, Completion
from perdure.core.workflow import Workflow


def plan_marker(completion: Completion, command: Command) -> Apply:
    """Markers carry local activities' results, patches and side effects."""
    asked = command.record_marker_command_attributes
    fields.check_name("marker_name", asked.marker_name)
    fields.check_size("the marker", asked)
    fields.cut_causes(asked.failure)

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
    upsert(memo.fields, upserted.fields)
    fields.check_size("the memo", memo)
    stored = memo.SerializeToString()
    completion.details = msgspec.structs.replace(completion.details, memo=stored)

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED, command)
        modified = event.workflow_properties_modified_event_attributes
        modified.workflow_task_completed_event_id = completion.event_id
        modified.upserted_memo.CopyFrom(upserted)
        _set_details(completion.workflow, memo=stored)

    return apply


def plan_search_attributes(completion: Completion, command: Command) -> Apply:
    upserted = command.upsert_workflow_search_attributes_command_attributes.search_attributes
    if not upserted.indexed_fields:
        raise InvalidArgument("search_attributes is empty")
    attributes.check_for(completion.workflow, upserted, completion.workflow.run)
    merged = SearchAttributes.FromString(completion.details.search_attributes)
    upsert(merged.indexed_fields, upserted.indexed_fields)
    attributes.check_size(merged)
    completion.details = msgspec.structs.replace(
        completion.details, search_attributes=merged.SerializeToString()
    )

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES, command)
        recorded = event.upsert_workflow_search_attributes_event_attributes
        recorded.workflow_task_completed_event_id = completion.event_id
        recorded.search_attributes.CopyFrom(upserted)
        set_attributes(completion.workflow, upserted.indexed_fields)

    return apply


def set_attributes(workflow: Workflow, upserted: Mapping[str, Payload]) -> None:
    """Change the current run's attributes, from payloads that name their types. Adds no event."""
    before = SearchAttributes.FromString(workflow.run.details.search_attributes)
    after = SearchAttributes(indexed_fields=before.indexed_fields)
    upsert(after.indexed_fields, upserted)
    if after != before:
        _set_details(workflow, search_attributes=after.SerializeToString())


def set_keywords(workflow: Workflow, name: str, keywords: list[str]) -> None:
    """Set one of the lists that the engine keeps about a run. An empty one is removed."""
    set_attributes(workflow, {name: attributes.encode(attributes.Type.KeywordList, keywords)})


def upsert(values: MessageMap[str, Payload], upserted: Mapping[str, Payload]) -> None:
    for key, payload in upserted.items():
        if not attributes.means_removal(payload):
            values[key].CopyFrom(payload)
        elif key in values:
            del values[key]


def _set_details(workflow: Workflow, **changed: bytes) -> None:
    workflow.run.details = msgspec.structs.replace(workflow.run.details, **changed)
    workflow.step_changed = True
    workflow.changes.details.add(workflow.run.run_id)
