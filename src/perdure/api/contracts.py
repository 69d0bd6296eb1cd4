"""A command contract: the signals, queries and updates that a run's code takes."""

from typing import Any

from msgspec import Struct

# How the embedded SDK signs what it writes.
SDK_NAME = "perdure-python"
# The query that every SDK's workers answer with their handlers' names.
METADATA_QUERY = "__temporal_workflow_metadata"
# The embedded SDK sends a contract with a task's commands, as the answer to a query of this ID.
# That adds nothing to history.
DECLARATION = "perdure-contract"
# In the header of an activity's task: the run that scheduled it, if that has been reset since.
SCHEDULED_BY = "perdure-scheduled-by"
CONTRACT_BYTES = 64 * 1024


class Argument(Struct, frozen=True):
    name: str
    required: bool = True
    # A JSON Schema. An empty one allows any value.
    schema: dict[str, Any] = {}


class Command(Struct, frozen=True):
    name: str
    description: str = ""
    # None if the SDK does not tell.
    arguments: list[Argument] | None = None


class Contract(Struct, frozen=True):
    signals: list[Command] = []
    queries: list[Command] = []
    updates: list[Command] = []
