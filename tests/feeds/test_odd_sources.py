"""Sources and feeds as people really write them, and change them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from perdure import feeds
from perdure.feeds import Event

NUMBERS = feeds.Table("numbers", int)


def numbered(**options):
    feed = feeds.Feed("numbers", **options)
    feed.source(lambda after: [Event(n, b"") for n in (1, 2, 3) if n > after])

    @feed.projector(NUMBERS)
    def seen(event, numbers):
        numbers[str(event.id)] = event.id

    return feed


async def test_a_source_whose_library_cancels_a_future_has_failed(memory_site):
    async def source(_):
        (future := asyncio.get_running_loop().create_future()).cancel()
        await future

    with pytest.raises(feeds.SourceError, match="was cancelled"):
        await numbered().once(memory_site.client, source=source)


async def test_a_source_that_hangs_takes_none_of_the_applications_threads(memory_site):
    released, feed = threading.Event(), numbered(timeout=timedelta(milliseconds=20))
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    try:
        with pytest.raises(feeds.SourceError, match="no answer"):
            await feed.once(memory_site.client, source=lambda _: released.wait(60))
        assert await asyncio.wait_for(asyncio.to_thread(abs, -1), 30) == 1
    finally:
        released.set()


@pytest.mark.parametrize("year", [1, 2026, 9999])
async def test_any_kind_of_datetime_is_stored_as_a_plain_one(memory_site, year):
    class Timestamp(datetime): ...

    feed, at = numbered(), Timestamp(year, 1, 1, tzinfo=UTC)
    await feed.once(memory_site.client, source=lambda after: [Event(1, b"", at)][after:])

    assert (await (await feed.archive(memory_site.client)).events.get(1)).at == at


@pytest.mark.parametrize(
    "odd",
    [{"at": datetime.fromisoformat("0001-01-01T00:00+01:00")}, {"about": "\ud800"}],
    ids=["at", "about"],
)
async def test_an_event_that_could_not_be_stored_is_a_malformed_batch(memory_site, odd):
    with pytest.raises(feeds.SourceError, match=f"event 1: {next(iter(odd))} is"):
        await numbered().once(memory_site.client, source=lambda _: [Event(1, b"", **odd)])


async def test_a_known_event_that_comes_again_may_withhold_its_topic(memory_site):
    feed, client = numbered(), memory_site.client
    for withholds in (False, True):
        batch = feeds.Batch([Event(1, b"", about="ann", withholds=withholds)], caught_up=True)
        await feed.once(client, source=lambda _, batch=batch: batch)

    assert await (await feed.archive(client)).events.get(1) is None


async def test_an_empty_replica_takes_a_corrected_beginning(memory_site):
    with pytest.raises(feeds.SourceError):
        await numbered(beginning="").once(memory_site.client)
    assert (await numbered(beginning=9).once(memory_site.client)).events == 0
    assert (await numbered(beginning=0).once(memory_site.client)).events == 3


async def test_a_later_beginning_skips_nothing_that_came_meanwhile(memory_site):
    await numbered().once(memory_site.client, source=lambda _: [])

    assert (await numbered(beginning=2).once(memory_site.client)).events == 3


async def test_a_replica_is_partial_while_the_beginning_is_before_its_own(memory_site):
    client, feed = memory_site.client, numbered(beginning=0)
    assert not (await numbered(beginning=2).once(client)).partial

    assert (await feed.once(client)).partial
    with pytest.raises(feeds.Unknown):
        await feed.projectors["seen"].view(client)
    assert not (await numbered(beginning=2).once(client)).partial


async def test_a_text_beginning_may_be_corrected_too(memory_site):
    def source(after):
        return [Event(day, b"") for day in ["2025-01-01"] if day > after]

    for beginning, events in (("2030-01-01", 0), ("2020-01-01", 1)):
        status = await feeds.Feed("days", beginning=beginning).once(
            memory_site.client, source=source
        )
        assert status.events == events


@pytest.mark.parametrize("padding", ["", "x" * 5000], ids=["small", "large"])
async def test_updates_of_a_record_share_nothing_with_their_events(memory_site, padding):
    events = [(["ann"], [padding]), (["ann", "bob"], ["x"]), (["ann"], ["secret"])]
    feed = feeds.Feed("tags", parse=lambda event: events[event.id - 1])
    feed.source(lambda after: [Event(n, b"") for n in (1, 2, 3)][after:])
    table = feeds.Table("tags", list[list[str]])

    def add(old, tags):
        for earlier in old or ():
            earlier.extend(tags)
        return [*(old or ()), tags]

    @feed.projector(table)
    def tagged(event, draft):
        for name in event[0]:
            draft.update(name, add, event[1])

    await feed.once(memory_site.client)

    view = await tagged.view(memory_site.client)
    assert (await view.get(table, "ann"))[1:] == [["x", "secret"], ["secret"]]
    assert await view.get(table, "bob") == [events[1][1]] == [["x"]]
