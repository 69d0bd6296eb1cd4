"""The parts of a running engine, and how they are wired to each other."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec import Struct
from temporalio.api.deployment.v1 import WorkerDeploymentOptions

from perdure.api.errors import DiskFull, ServiceError, Unavailable
from perdure.core import leases, limits, versions
from perdure.core.credentials import Credential
from perdure.core.fields import check_length
from perdure.core.leases import Holder
from perdure.core.letters import Mail
from perdure.core.records import AnyTask, Namespace
from perdure.core.time import MILLISECOND, Instant
from perdure.core.topology import EMBEDDED, Role, Topology
from perdure.core.workflow import Changes, Environment, Workflow
from perdure.engine.audit import Audit
from perdure.engine.background import Background
from perdure.engine.batches import Batches
from perdure.engine.catalog import Catalog
from perdure.engine.clock import Clock
from perdure.engine.courier import Courier
from perdure.engine.deadlines import Deadlines
from perdure.engine.departures import Departures
from perdure.engine.duty import Duty
from perdure.engine.ids import Ids
from perdure.engine.matching import Matching
from perdure.engine.members import Members
from perdure.engine.namespaces import Namespaces
from perdure.engine.news import News
from perdure.engine.pace import Pace
from perdure.engine.retention import Retention
from perdure.engine.roster import Roster
from perdure.engine.scheduler import Scheduler
from perdure.engine.survey import Survey
from perdure.engine.tallies import Tallies
from perdure.engine.transit import Transit
from perdure.engine.wakeups import Wakeups
from perdure.engine.writer import Writer
from perdure.store.channels import Channel
from perdure.store.database import Database
from perdure.store.departures import Departure

log = logging.getLogger("perdure.engine")

LONGEST_POLL_S = 60.0
# Wake-ups only save time. This often, everything is looked for in the database regardless.
SWEEP_S = 5.0
CATCH_UP_S = 0.005
# Added to the pause between two looks for other processes' work, while wake-ups tell of it.
REST_S = 0.75
# Whoever wrote a deadline acts on it. The others step in this much later, in case it has gone.
DEADLINE_HEAD_START = 50 * MILLISECOND
RELEASE_ATTEMPTS = 30
# A full disk passes any probe that only reads, and even some small writes. So a commit that found
# no room counts against the database for this long.
FULL_FOR_S = 5.0
COMPLAIN_EVERY_S = 30.0
# A call that ends in one of these may have leased tasks which its caller will never see.
UNSENT = (asyncio.CancelledError, Unavailable)


@dataclass(frozen=True, slots=True)
class Settings:
    # Workflows are advised to continue as new from this many events on.
    suggest_continue_as_new_events: int = limits.SUGGEST_CONTINUE_AS_NEW_EVENTS
    topology: Topology = EMBEDDED
    redis_url: str | None = field(default=None, repr=False)
    # For a short command: it creates and migrates nothing, and takes no duty that it would drop.
    visiting: bool = False


class Caller(Struct, frozen=True, gc=False):
    """What a front knows about a call, besides its request."""

    timeout_s: float | None = None
    in_process: bool = False
    credential: Credential | None = None

    @property
    def patience_s(self) -> float:
        """How long to wait, so that an empty reply still arrives before the caller's deadline."""
        if self.timeout_s is None:
            return LONGEST_POLL_S
        return min(LONGEST_POLL_S, self.timeout_s - min(1.0, self.timeout_s / 4))


class Node:
    def __init__(
        self,
        database: Database,
        channels: list[Channel],
        settings: Settings,
        clock: Clock,
        ids: Ids,
    ) -> None:
        self.database = database
        self.clock = clock
        self.ids = ids
        self.background = Background()
        self.topology = settings.topology
        self.pace = Pace(clock)
        self.wakeups = Wakeups(channels, self.ids.nonce(), self._hear, self.pace)
        offers_duty = self.topology.has(Role.SCHEDULER) and not settings.visiting
        self.duty = Duty(database, clock, self.ids, offered=offers_duty)
        self.audit = Audit(database, clock, self.ids, self.background)
        self.namespaces = Namespaces(database)
        self.catalog = Catalog(database)
        environment = Environment(
            self.ids.uuid, settings.suggest_continue_as_new_events, lambda: self.catalog.routing
        )
        self.attribute_types = environment.attribute_types
        self.writer = Writer(database, environment, clock, self.ids, self.pace, self)
        self.matching = Matching(
            database, self.writer, self.catalog, self.wakeups, self.pace, clock
        )
        self.roster = Roster(database, self.catalog, clock)
        self.departures = Departures(
            database, self.namespaces, self.matching, self.roster, self.wakeups, clock
        )
        self.deadlines = Deadlines(database, self.writer, self.namespaces, clock)
        self.scheduler = Scheduler(
            database, self.writer, self.namespaces, self.duty, clock, self.ids, self.background
        )
        self.scheduler.on_deadline.append(self.wakeups.tell_schedule)
        self.courier = Courier(database, self.writer, self.scheduler, self.background)
        self.batches = Batches(database, self.writer, self.namespaces, clock, self.ids)
        self.retention = Retention(database, self.writer, self.namespaces, self.duty, clock)
        self.tallies = Tallies(database, clock)
        self.members = Members(
            database, clock, self.ids.nonce(), self.topology, visiting=settings.visiting
        )
        self.transit = Transit(self.writer, self.wakeups, self.members)
        long_history = settings.suggest_continue_as_new_events
        self.survey = Survey(database, self.namespaces, clock, self.background, long_history)
        self.stopping = False
        self._outage = False
        self._no_room, self._full_until, self._complain_at = "", 0.0, 0.0
        self._astray = asyncio.Event()
        self._settings_changed = asyncio.Event()

    def start(self, cluster_id: str) -> None:
        self.wakeups.start(self.background, f"perdure:{cluster_id}")
        self.catalog.on_write.append(self.wakeups.tell_settings)
        self.namespaces.on_change.append(self.wakeups.tell_settings)
        self.background.repeat(self._follow_settings_once)
        if self.duty.offered:
            # On SQLite each renewal would rouse every other process, so it waits for work.
            keep = partial(self.duty.keep_once, when_idle=self.wakeups.has_channels)
            self.background.repeat(keep)
            self.background.repeat(self.tallies.sample_once)
        if not self.members.visiting:
            self.background.repeat(self.members.announce_once)
        self.clock.on_jump += self.deadlines.alarm.expect, self.scheduler.alarm.expect
        self.clock.on_jump.append(self.batches.alarm.expect)
        self.writer.start(self.background)
        self.background.repeat(self.matching.refill_once)
        self.background.repeat(self.matching.budgets.reserve_once)
        self.background.repeat(self.matching.permits.look_once)
        self.background.repeat(self.roster.announce_once)
        self.background.repeat(self.deadlines.alarm.serve_once)
        self.background.repeat(self.scheduler.alarm.serve_once)
        self.background.repeat(self.batches.alarm.serve_once)
        self.background.repeat(self.retention.serve_once)
        self.background.repeat(self.tallies.flush_once)
        self.background.repeat(self._follow_others_once)
        self.background.repeat(self._catch_up_once)
        self.background.repeat(self._sweep_once)

    async def check(self) -> None:
        """Raise `Unavailable` unless the database takes writes. Set the clock by it on the way."""
        asked_at = time.monotonic_ns()
        try:
            self.clock.correct(await self.database.check(), asked_at)
        except Unavailable as error:
            if not self._outage:
                log.warning("database_unavailable", extra={"reason": str(error)})
            self._outage = True
            raise
        if self._outage:
            log.info("database_recovered")
            self._outage = False
            self.lost_track()

    def check_room(self) -> None:
        if time.monotonic() < self._full_until:
            raise DiskFull(self._no_room)

    def holder(self, identity: str, deployment: WorkerDeploymentOptions, build: str = "") -> Holder:
        version, build = versions.of_worker(deployment), deployment.build_id or build
        return Holder(check_length("identity", identity), self.ids.nonce(), version, build)

    def release(self, namespace: Namespace, workflow_id: str, holder: Holder) -> None:
        """Take back what a call may have leased, now that its reply will never be sent."""
        rule = partial(leases.release, lease=holder.lease)
        first_attempt = self.writer.run(namespace, workflow_id, rule)

        async def persist() -> None:
            attempt = first_attempt
            for _ in range(RELEASE_ATTEMPTS):
                try:
                    await attempt
                    return
                except Unavailable:
                    await asyncio.sleep(1)
                    attempt = self.writer.run(namespace, workflow_id, rule)
            attempt.cancel()  # The lease's own deadline is left to do it.

        self.background.spawn(persist())

    # The writer's listener

    def tasks_ready(self, workflow: Workflow, tasks: list[AnyTask]) -> None:
        self.matching.offer(workflow, tasks)

    def workflow_committed(self, workflow: Workflow, version: int, changes: Changes) -> None:
        self.wakeups.tell_commit(workflow, version, changes.ready)
        if self.catalog.routing.gates:
            self.matching.permits.doubt()
            self.matching.permits.follow(workflow.namespace, changes.entries, self.background)
        if changes.marks:
            self.tallies.note(workflow.namespace.id, workflow.now, changes.marks)

    def mail_committed(self, namespace: Namespace, sender: str, mail: Mail) -> None:
        self.courier.send(namespace, sender, mail)

    def deadline_committed(self, due_at: Instant) -> None:
        self.deadlines.alarm.expect(due_at)
        self.wakeups.tell_deadline(due_at)

    def lease_misled(self) -> None:
        self.matching.doubt_all()

    def commit_failed(self, refusal: ServiceError) -> None:
        now = time.monotonic()
        if isinstance(refusal, DiskFull):
            self._no_room, self._full_until = str(refusal), now + FULL_FOR_S
        if isinstance(refusal, Unavailable) and now >= self._complain_at:
            self._complain_at = now + COMPLAIN_EVERY_S
            log.warning("commit_failed", extra={"reason": str(refusal)})
        self.lost_track()

    def lost_track(self) -> None:
        self._astray.set()

    # Following other processes

    def _hear(self, news: News) -> None:
        # First the workflows, so that no offer is checked against stale state.
        for namespace_id, workflow_id, version, open_run_id in news.changed:
            self.writer.hear_of((namespace_id, workflow_id), version, open_run_id)
        for departure in news.departures:
            self.background.spawn(self._follow_departure(departure))
        self.matching.hear_of(news)
        if news.due_at:
            self.deadlines.alarm.expect(news.due_at + DEADLINE_HEAD_START)
        if news.schedule_due_at:
            self.scheduler.alarm.expect(news.schedule_due_at)
        if news.settings or news.leaving:  # A short command may have known of nobody to tell.
            self._settings_changed.set()
        if news.untold:
            self.lost_track()

    async def _follow_departure(self, departure: Departure) -> None:
        with suppress(Unavailable):  # The sweep comes back to it.
            await self.departures.follow(departure)

    async def _follow_settings_once(self) -> None:
        await self._settings_changed.wait()
        self._settings_changed.clear()
        self.attribute_types.clear()
        await self.namespaces.refresh()
        await self.catalog.refresh()

    async def _follow_others_once(self) -> None:
        await self.database.others_wrote()
        if self.wakeups.are_working:
            await asyncio.sleep(REST_S)
        self.lost_track()
        await self.catalog.refresh()

    async def _catch_up_once(self) -> None:
        await self._astray.wait()
        self._astray.clear()
        self.deadlines.alarm.expect()
        self.scheduler.doubt()
        self.writer.recheck_watched()
        await self.matching.doubt_stocked()
        await asyncio.sleep(CATCH_UP_S)

    async def _sweep_once(self) -> None:
        await asyncio.sleep(SWEEP_S)
        self.matching.forget_idle()
        self.transit.forget_idle()
        self.attribute_types.clear()  # Another process may have removed one.
        self.lost_track()
        self.batches.alarm.expect()  # The process that began one may have died.
        await self.check()
        await self.namespaces.refresh()
        await self.catalog.refresh()
        await self.matching.budgets.forget_idle()
        await self.roster.sweep()
        await self.departures.sweep()
