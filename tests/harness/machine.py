"""What tests need from the machine that they run on."""

import os
import socket
from typing import NoReturn

import pytest


def missing(reason: str) -> NoReturn:
    """Skip a test whose program is not installed. CI must run everything, so there it fails."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and nothing is skipped under CI=true", pytrace=False)
    pytest.skip(reason)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
