"""What operators are told about a schedule."""

from datetime import datetime
from typing import Literal

from perdure.operator.reports import Report


class ScheduledRun(Report, frozen=True):
    workflow_id: str
    run_id: str
    status: str
    due_at: datetime
    started_at: datetime


class ScheduleReport(Report, frozen=True):
    schedule_id: str
    workflow_type: str
    # "finished" has no time left to fire at.
    status: Literal["active", "paused", "finished"]
    timetable: str
    note: str | None
    next_fire_at: datetime | None
    last_fired_at: datetime | None
    next_fires: list[datetime]
    # The newest is first.
    recent_runs: list[ScheduledRun]


class ScheduleList(Report, frozen=True):
    schedules: list[ScheduleReport]
    next_page_token: str | None


class Triggered(Report, frozen=True):
    schedule_id: str
    outcome: Literal["triggered", "buffered", "skipped"]
    workflow_id: str | None = None
    run_id: str | None = None
