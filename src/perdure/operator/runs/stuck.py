"""The runs that are failing or unserved now.

Indexes name the suspects, and `why` confirms each, so a list never disagrees with a run's page.
"""

import asyncio
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from perdure.api.errors import Damaged, InvalidArgument, NotFound
from perdure.core import limits
from perdure.core.conditions import Filter, all_of, equals
from perdure.core.records import Run
from perdure.engine import search
from perdure.operator.desk import Desk
from perdure.operator.reports.runs import RunSummary
from perdure.operator.runs.lookup import Snapshot, take_snapshot
from perdure.operator.runs.queue_waits import QueueWaits
from perdure.operator.runs.summaries import summarise
from perdure.operator.runs.why import damage_of, diagnose
from perdure.store import findings, troubles
from perdure.store.search.pages import Found
from perdure.store.search.sql import fits_column
from perdure.store.troubles import Suspect

# One call looks at this many suspects. If a filter takes few of them, a page comes short.
MOST_SUSPECTS = 10_000
SUSPECTS_AT_ONCE = 250

_FIRST = Suspect(0, "")


async def page(
    desk: Desk, wanted: Filter, size: int, token: bytes
) -> tuple[list[RunSummary], bytes]:
    node, queues = desk.node, await QueueWaits.look(desk)
    await node.survey.look()
    after = _position(token) if token and not wanted.order_by else _FIRST
    unserved, now = list(queues.unserved()), node.clock.now()
    suspects = await node.database.search(
        troubles.suspects(desk.namespace.id, unserved, now, after, MOST_SUSPECTS)
    )
    if wanted.order_by:
        if len(suspects) > limits.FILTER_VALUES:
            raise InvalidArgument(
                f"more than {limits.FILTER_VALUES} runs are stuck, which is too many to sort:"
                " without a sort, they come longest stuck first"
            )
        found, token = await _among(desk, wanted, suspects, size, token)
        return await _confirm(queues, found), token

    shown: list[RunSummary] = []
    for start in range(0, len(suspects), SUSPECTS_AT_ONCE):
        some = suspects[start : start + SUSPECTS_AT_ONCE]
        matching, rest = await _among(desk, wanted, some, len(some))
        while rest:  # Large memos cut a page short.
            more, rest = await _among(desk, wanted, some, len(some), rest)
            matching += more
        places = {suspect.workflow_id: suspect for suspect in some}
        matching.sort(key=lambda each: places[each.workflow_id])
        while matching:
            room = size - len(shown)
            taken, matching = matching[:room], matching[room:]
            shown += await _confirm(queues, taken)
            if len(shown) == size:
                last = places[taken[-1].workflow_id]
                is_end = last == suspects[-1] and len(suspects) < MOST_SUSPECTS
                return shown, b"" if is_end else msgspec.msgpack.encode(last)
    return shown, msgspec.msgpack.encode(suspects[-1]) if len(suspects) == MOST_SUSPECTS else b""


async def _among(
    desk: Desk, wanted: Filter, suspects: list[Suspect], size: int, token: bytes = b""
) -> tuple[list[Found], bytes]:
    if not suspects:
        return [], b""
    named = equals("WorkflowId", *(suspect.workflow_id for suspect in suspects))
    narrowed = Filter(all_of(named, wanted.condition), wanted.order_by)
    return await search.page(desk.node.database, desk.namespace, narrowed, size, token)


async def _confirm(queues: QueueWaits, runs: list[Found]) -> list[RunSummary]:
    desk = queues.desk
    flaws = await desk.node.database.read(findings.about([each.run.run_id for each in runs]))
    flawed = {each.run_id for each in flaws}

    async def confirm(workflow_id: str, listed: Run) -> RunSummary | None:
        run_id = listed.run_id
        with suppress(NotFound):  # It was deleted meanwhile.
            try:
                snapshot = await take_snapshot(desk, workflow_id, run_id)
            except Damaged:
                snapshot = Snapshot(workflow_id, listed, [], True, desk.node.clock.now())
                flawed.add(run_id)
            if snapshot.run.closed_at:
                return None
            damage = await damage_of(desk, run_id) if run_id in flawed else []
            if (why := (damage or await diagnose(snapshot, queues))[0]).stuck:
                summary = summarise(desk.namespace.name, workflow_id, snapshot.run, snapshot.now)
                return replace(summary, why=why)
        return None

    found = await asyncio.gather(*(confirm(*each) for each in runs))
    return [summary for summary in found if summary]


def _position(token: bytes) -> Suspect:
    with suppress(ValueError, RecursionError):
        position = msgspec.msgpack.decode(token, type=Suspect)
        if all(map(fits_column, position)):
            return position
    raise InvalidArgument("next_page_token does not belong to this list")
