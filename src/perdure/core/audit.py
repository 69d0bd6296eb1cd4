"""Which calls are operators' actions, and what is recorded about one."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from perdure.core.limits import ID_BYTES
from perdure.core.time import Instant

# An entry is stored before its action begins. It stays so if the process dies meanwhile.
UNKNOWN = "unknown"
OK = "ok"
DENIED = "permission_denied"

MOST_DETAILS = 20
DETAIL_CHARACTERS = 300

# Each action, and the field of its request that names what it acts on.
TARGETS = {
    "TerminateWorkflowExecution": "workflow_execution.workflow_id",
    "ResetWorkflowExecution": "workflow_execution.workflow_id",
    "DeleteWorkflowExecution": "workflow_execution.workflow_id",
    "UpdateWorkflowExecutionOptions": "workflow_execution.workflow_id",
    "PauseActivity": "execution.workflow_id",
    "UnpauseActivity": "execution.workflow_id",
    "ResetActivity": "execution.workflow_id",
    "UpdateActivityOptions": "execution.workflow_id",
    "StartBatchOperation": "job_id",
    "StopBatchOperation": "job_id",
    "CreateSchedule": "schedule_id",
    "UpdateSchedule": "schedule_id",
    "PatchSchedule": "schedule_id",
    "DeleteSchedule": "schedule_id",
    "CreateWorkerDeployment": "deployment_name",
    "DeleteWorkerDeployment": "deployment_name",
    "SetWorkerDeploymentCurrentVersion": "deployment_name",
    "SetWorkerDeploymentRampingVersion": "deployment_name",
    "SetWorkerDeploymentManager": "deployment_name",
    "UpdateWorkerDeploymentVersionMetadata": "deployment_version.deployment_name",
    "DeleteWorkerDeploymentVersion": "deployment_version.deployment_name",
    "UpdateTaskQueueConfig": "task_queue",
    "AddSearchAttributes": "namespace",
    "RemoveSearchAttributes": "namespace",
    "RegisterNamespace": "namespace",
    "UpdateNamespace": "namespace",
    "DeleteNamespace": "namespace",
}
_UNRECORDED = {"namespace", "request_id", "security_token"}


class Entry(NamedTuple):
    at: Instant
    id: int
    actor: str
    action: str
    namespace: str
    target: str
    outcome: str = UNKNOWN
    # A JSON object.
    details: str = "{}"


def method_of(request_type: type[Message]) -> str:
    return request_type.__name__.removesuffix("Request")


def draft(request: Message, actor: str, at: Instant, entry_id: int) -> Entry:
    """The request has not been checked yet, so nothing in it is taken to be short or clean."""
    action = method_of(type(request))
    namespace, target = attrgetter("namespace", TARGETS[action])(request)
    facts = (fact for fact in _facts(request, "") if fact[0] != TARGETS[action])
    return with_facts(Entry(at, entry_id, actor, action, namespace, target), facts)


def with_facts(entry: Entry, facts: Iterable[tuple[str, object]]) -> Entry:
    """The entry as it may be stored."""
    short = {
        name: value if isinstance(value, int | None) else str(value)[:DETAIL_CHARACTERS]
        for name, value in islice(facts, MOST_DETAILS)
    }
    namespace, target = _storable(entry.namespace), _storable(entry.target)
    return entry._replace(namespace=namespace, target=target, details=json.dumps(short))


def _storable(text: str) -> str:
    return text[:ID_BYTES].replace("\0", "\N{REPLACEMENT CHARACTER}")


def _facts(message: Message, prefix: str) -> Iterator[tuple[str, object]]:
    """The fields that are set, by path. Payloads and the values of maps are users' data."""
    for field, value in message.ListFields():
        path, kind = prefix + field.name, field.message_type
        if field.name in _UNRECORDED or field.type == FieldDescriptor.TYPE_BYTES:
            continue
        if kind and kind.name in ("Payload", "Payloads"):
            continue
        if field.is_repeated:
            named = kind.GetOptions().map_entry if kind else field.type == field.TYPE_STRING
            yield path, ", ".join(sorted(value)) if named else len(value)
        elif kind:
            # An empty message can be the whole point, as in a batch's deletion_operation.
            yield from list(_facts(value, f"{path}.")) or [(path, True)]
        elif field.enum_type and value in field.enum_type.values_by_number:
            yield path, field.enum_type.values_by_number[value].name
        else:
            yield path, value
