"""Archiving a closed run, which takes it out of operators' lists and deletes nothing.

The mark is a search attribute. It is stored with the run, so a rebuilt projection has it too.
"""

from msgspec.structs import replace
from temporalio.api.common.v1 import SearchAttributes

from perdure.api.errors import FailedPrecondition
from perdure.core import attributes
from perdure.core.conditions import Attribute
from perdure.core.workflow import Workflow

ARCHIVED_AT = Attribute("PerdureArchivedAt", attributes.Type.Datetime)


def archive(workflow: Workflow, run_id: str) -> bool:
    """Return whether this call is the one that archived it."""
    run = workflow.find_run(run_id)
    if not run.closed_at:
        raise FailedPrecondition(
            f"workflow {workflow.id!r} is still running, and only a closed run can be archived"
        )
    held = SearchAttributes.FromString(run.details.search_attributes)
    if ARCHIVED_AT.name in held.indexed_fields:
        return False
    mark = attributes.encode(ARCHIVED_AT.type, workflow.now)
    held.indexed_fields[ARCHIVED_AT.name].CopyFrom(mark)
    run.details = replace(run.details, search_attributes=held.SerializeToString())
    workflow.changes.runs[run.run_id] = run
    workflow.changes.details.add(run.run_id)
    workflow.step_changed = True
    return True
