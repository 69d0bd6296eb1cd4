"""Reading history in pages, and waiting for more of it."""

import asyncio
from datetime import timedelta

import pytest

from tests.harness import Server
from tests.workflows.commands import complete, continue_as_new, marker, timer
from tests.workflows.wire import SOON, Wire, attributes, decode, names, new_id, refused

CLOSE_EVENT = {"history_event_filter_type": "HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"}


async def long_run(wire, signals=12):
    run = await wire.begin(*(marker() for _ in range(7)))
    for _ in range(signals):
        await run.signal()
    return run


async def follow(run, token=b"", **fields):
    pages = [await run.page(next_page_token=token, **fields)]
    while pages[-1].next_page_token:
        pages.append(await run.page(next_page_token=pages[-1].next_page_token, **fields))
    return pages


def events_of(pages):
    return [event for page in pages for event in page.history.events]


@pytest.mark.parametrize("size", [1, 3])
async def test_pages_add_up_to_the_history(wire, size):
    run = await long_run(wire)

    pages = await follow(run, maximum_page_size=size)

    assert len(pages) > 1
    events = events_of(pages)
    assert events == await run.events()
    assert [event.event_id for event in events] == list(range(1, 25))
    times = [event.event_time.ToNanoseconds() for event in events]
    assert times == sorted(times)


async def test_paging_stays_with_the_run_that_it_began_on(wire):
    run = await long_run(wire)
    first_page = await run.current.page(maximum_page_size=1)
    await wire.step(continue_as_new())

    rest = await follow(run.current, first_page.next_page_token)

    events = events_of([first_page, *rest])
    assert events[:24] == (await run.events())[:24]


async def test_long_poll_follows_a_run_to_its_end(wire):
    run = await wire.start()
    following = asyncio.create_task(follow(run, wait_new_event=True))

    await wire.step(timer(SOON))
    await wire.step(complete())

    assert events_of(await following) == await run.events()


async def test_every_waiter_gets_the_close_event_alone(wire):
    run = await wire.start()
    waiters = [asyncio.create_task(follow(run, wait_new_event=True, **CLOSE_EVENT)) for _ in "abc"]

    await wire.step(timer(SOON))
    await wire.step(complete())

    late = await follow(run, wait_new_event=True, **CLOSE_EVENT)
    for pages in [*await asyncio.gather(*waiters), late]:
        assert names(events_of(pages)) == ["WorkflowExecutionCompleted"]


async def test_long_poll_that_runs_out_of_time_can_be_resumed(wire):
    run = await wire.start()
    wait = {"wait_new_event": True, **CLOSE_EVENT}

    empty = await run.page(timeout=timedelta(seconds=3), **wait)
    await run.terminate()
    resumed = await run.page(next_page_token=empty.next_page_token, **wait)

    assert empty.next_page_token
    assert names(events_of([empty, resumed])) == ["WorkflowExecutionTerminated"]


@pytest.mark.parametrize("wait_new_event", [False, True])
async def test_unknown_run_has_no_history(wire, wait_new_event):
    run = await wire.start()
    other = await wire.start()

    for unknown in [wire.run(new_id()), wire.run(run.id, new_id()), wire.run(run.id, other.run_id)]:
        with refused("NOT_FOUND"):
            await unknown.page(wait_new_event=wait_new_event)


async def test_worker_can_page_through_a_long_history(wire):
    run = await wire.begin(*(marker() for _ in range(2500)))
    await run.signal()
    task = await wire.poll()

    events, token = list(task.history.events), task.next_page_token
    while token:
        page = await run.page(next_page_token=token)
        events += page.history.events
        token = page.next_page_token

    assert [event.event_id for event in events] == list(range(1, task.started_event_id + 1))


async def test_workflow_id_alone_means_the_run_that_another_server_began(database, queue):
    with Server(database) as one, Server(database) as other:
        here, there = Wire(await one.connect(), queue), Wire(await other.connect(), queue)
        was_closed = await here.begin(complete("old"))
        was_open = await here.begin()
        await there.run(was_open.id).terminate()

        for old in (was_closed, was_open):
            await there.begin(complete("new"), workflow_id=old.id)
            page = await old.current.page(wait_new_event=True, **CLOSE_EVENT)

            assert names(page.history.events) == ["WorkflowExecutionCompleted"]
            assert decode(attributes(page.history.events[0]).result) == ["new"]
