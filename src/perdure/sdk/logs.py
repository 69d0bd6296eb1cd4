"""Logging from workflow code: each line appears once, not again in every replay."""

import asyncio
import logging

from perdure.sdk.loop import WorkflowLoop


def quiet_in_replay(record: logging.LogRecord) -> bool:
    """A filter for any logger or handler. It also adds `workflow_id` and `run_id` to records."""
    loop = asyncio._get_running_loop()
    if not isinstance(loop, WorkflowLoop):
        return True
    record.workflow_id, record.run_id = loop.run.workflow_id, loop.run.run_id
    return not (loop.run.replaying or loop.evicted)


logger = logging.getLogger("perdure.workflow")
logger.addFilter(quiet_in_replay)
