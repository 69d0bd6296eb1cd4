"""What happens when a pending item's time comes."""

from typing import assert_never

from perdure.core import activities, endings, letters, queries, runs, timers, updates
from perdure.core import records as r
from perdure.core import workflow_tasks as tasks
from perdure.core.workflow import Workflow


def expire(workflow: Workflow, item_ids: list[int]) -> None:
    for item_id in item_ids:
        item = workflow.items.get(item_id)
        if item is None or not 0 < item.due_at <= workflow.now:
            continue  # It ended or moved first, or the clock has stepped back.
        match item:
            case r.Timer():
                timers.fire(workflow, item)
            case r.Activity():
                activities.expire(workflow, item)
            case r.WorkflowTask():
                tasks.expire(workflow, item)
            case r.FirstTaskDelay():
                runs.end_delay(workflow, item)
            case r.RunTimeout():
                endings.time_out(workflow)
            case r.Letter():
                letters.send(workflow, item)
            case r.Query():
                queries.expire(workflow, item)
            case r.Update():
                updates.expire(workflow, item)
            case r.Answer():
                workflow.remove(item)
            case r.Child() | r.Buffered():
                raise AssertionError(f"{type(item).__name__} has no deadline")
            case _:
                assert_never(item)
