"""States that the engine keeps, and that operators are told by the same names."""

from enum import StrEnum


class BreakerState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    # A probe may go, or has gone and not yet ended.
    HALF_OPEN = "half_open"


class Flaw(StrEnum):
    MISSING_SUMMARY = "missing_summary"
    STALE_SUMMARY = "stale_summary"
    ORPHANED_SUMMARY = "orphaned_summary"
    MISSING_TERMS = "missing_terms"
    STALE_TERMS = "stale_terms"
    ORPHANED_TERMS = "orphaned_terms"
    BROKEN_HISTORY = "broken_history"
    ORPHANED_HISTORY = "orphaned_history"
    NO_RESUME_PATH = "no_resume_path"


DRIFT = frozenset({Flaw.MISSING_SUMMARY, Flaw.STALE_SUMMARY, Flaw.MISSING_TERMS, Flaw.STALE_TERMS})
ORPHANS = frozenset({Flaw.ORPHANED_SUMMARY, Flaw.ORPHANED_TERMS, Flaw.ORPHANED_HISTORY})
