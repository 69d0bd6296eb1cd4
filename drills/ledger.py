"""The clients' own record of what they sent, and of what they were told."""

from dataclasses import dataclass, field


@dataclass
class Entry:
    """One order. Its messages go one at a time, each with a token of its own."""

    id: str
    starts: int = 0
    sent: list[str] = field(default_factory=list)
    # The status that each of its runs must end with, where a drill decides that.
    endings: list[str] | None = None

    # Only what was acknowledged is below.
    run_id: str | None = None
    signals: list[str] = field(default_factory=list)
    # An update answers with its place among the order's messages.
    updates: dict[str, int] = field(default_factory=dict)
    # The tokens acknowledged before a query was sent, and its answer.
    answers: list[tuple[list[str], list[str]]] = field(default_factory=list)
    result: list[str] | None = None
