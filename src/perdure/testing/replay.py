"""Checks that today's code can continue a run that older code began."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf.json_format import ParseError
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowHistory

from perdure.sdk.errors import ConversionError, DefinitionError
from perdure.sdk.run import Run
from perdure.sdk.watchdog import Watchdog
from perdure.sdk.worker import STALL_TIMEOUT, Definition, catalogue


def replay(history: str | os.PathLike[str], definitions: Iterable[Definition]) -> None:
    """Raise `HistoryMismatch` unless the code takes the steps in `history`. No activity runs.

    `history` is JSON, from `Handle.history()` or `temporal workflow show -o json`, or a `Path`.
    """
    text = history if isinstance(history, str) else Path(history).read_bytes().decode()
    try:
        events = WorkflowHistory.from_json("", text).events
    except (ValueError, AttributeError, ParseError) as error:
        raise ConversionError(
            f"this is no history's JSON (for a file, pass a Path): {error}"
        ) from None
    replay_events(events, definitions)


def replay_events(events: Sequence[HistoryEvent], definitions: Iterable[Definition]) -> None:
    if not events or not events[0].HasField("workflow_execution_started_event_attributes"):
        raise ConversionError("this history does not begin with the start of a workflow")
    started = events[0].workflow_execution_started_event_attributes
    workflow = catalogue(definitions)[0].get(started.workflow_type.name)
    if workflow is None:
        raise DefinitionError(f"the history is of {started.workflow_type.name!r}: pass that too")
    watchdog = Watchdog(STALL_TIMEOUT.total_seconds())
    run = Run(workflow, started.workflow_id, started.original_execution_run_id, events[0], watchdog)
    watchdog.start()
    try:
        for _ in run.replay(events):
            pass
    finally:
        run.evict()
        watchdog.stop()
