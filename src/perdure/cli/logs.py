"""Structured logs on standard error: an event's name, and its facts as fields."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from typing import Literal

Format = Literal["auto", "json", "text"]
Level = Literal["debug", "info", "warning", "error"]

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure(level: Level, log_format: Format) -> None:
    as_text = log_format == "text" or (log_format == "auto" and sys.stderr.isatty())
    # A descriptor of its own, as the listener mutes number 2 while it starts.
    handler = logging.StreamHandler(os.fdopen(os.dup(2), "w", errors="backslashreplace"))
    handler.setFormatter(_Text() if as_text else _Json())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Values are quoted, so that a workflow ID cannot forge a line or drive the terminal.
        fields = "".join(f" {name}={value!r}" for name, value in _fields(record).items())
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:7} {record.getMessage()}"
        if record.exc_info:
            fields += f"\n{self.formatException(record.exc_info)}"
        return line + fields


def _fields(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
