"""Keeps the outside world out of workflow code, without a sandbox.

Python announces I/O to audit hooks, so that is refused as it happens. It does not announce reading
the clock or drawing a random number, so a workflow's code is searched for those before it runs.
"""

import asyncio
import dis
import functools
import os
import random
import secrets
import sys
import threading
import time
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from concurrent import interpreters
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, datetime
from inspect import unwrap
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType

from perdure.sdk.errors import DefinitionError, NotDurable
from perdure.sdk.lazy_imports import attribute_of, resolved
from perdure.sdk.loop import WorkflowLoop

_IO_EVENTS = {
    event: what
    for what, events in {
        "use files": "open os.listdir os.scandir os.mkdir os.remove os.rename os.rmdir "
        "os.truncate os.link os.symlink os.chmod sqlite3.connect builtins.input",
        "use the network": "socket.connect socket.bind socket.sendto socket.sendmsg "
        "socket.getaddrinfo socket.gethostbyname http.client.send smtplib.send",
        "start processes": "subprocess.Popen os.system os.exec os.fork os.posix_spawn",
        "use threads": "_thread.start_new_thread _thread.start_joinable_thread",
        "block in time.sleep": "time.sleep",
    }.items()
    for event in events.split()
}
# These do I/O on behalf of the process, and what they read does not depend on when they are asked.
_HOUSEKEEPERS = {"importlib", "linecache", "logging", "warnings", "weakref", "zoneinfo", "pdb"}

_INSTEAD: dict[object, str] = {
    function: advice
    for advice, functions in {
        "perdure.now()": (
            *(time.time, time.time_ns, time.monotonic, time.monotonic_ns),
            *(time.perf_counter, time.perf_counter_ns, time.process_time, time.process_time_ns),
            *(time.thread_time, time.thread_time_ns),
            *(datetime.now, datetime.utcnow, datetime.today, date.today),
        ),
        "await asyncio.sleep()": (time.sleep,),
        "perdure.uuid()": (uuid.uuid1, uuid.uuid4, uuid.uuid6, uuid.uuid7, uuid.uuid8),
        "perdure.random()": tuple(
            getattr(random, name) for name in random.__all__ if name.islower()
        ),
        "an activity": (
            *(os.urandom, secrets.token_bytes, secrets.token_hex, secrets.token_urlsafe),
            *(secrets.choice, secrets.randbelow, secrets.randbits),
            *(threading.Thread, threading.Timer, ThreadPoolExecutor),
            interpreters.create,  # Another interpreter announces nothing to this one's hooks.
        ),
    }.items()
    for function in functions
}


@functools.cache
def refuse_io_in_workflows() -> None:
    """Install the audit hook, once: Python cannot remove one."""
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[object, ...]) -> None:
    if event not in _IO_EVENTS or not isinstance(asyncio._get_running_loop(), WorkflowLoop):
        return
    if event == "open" and str(args[0]).startswith(zoneinfo.TZPATH):
        return
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not WorkflowLoop.execute.__code__:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in _HOUSEKEEPERS or frame.f_code.co_name in ("__del__", "<module>"):
            return
        frame = frame.f_back
    raise NotDurable(
        f"workflow code cannot {_IO_EVENTS[event]} ({event}): move that to an activity"
    )


def refuse_clocks_and_chance(workflow: Callable[..., object]) -> None:
    """Search `workflow`, and the functions of its own module that it mentions."""
    root = unwrap(workflow)
    functions = [root] if type(root) is FunctionType else []
    for function in functions:
        for value, name, line in _mentions(function, function.__code__):
            # `type(...)`, because `isinstance` would wake the lazy proxies of web frameworks.
            if type(value) not in (FunctionType, BuiltinFunctionType, MethodType, type):
                continue
            if value in _INSTEAD:
                raise DefinitionError(
                    f"{function.__code__.co_filename}:{line}: workflow code uses {name}, which "
                    f"would not act the same on replay: use {_INSTEAD[value]}"
                )
            ours = type(value) is FunctionType and value.__globals__ is function.__globals__
            if ours and value not in functions:
                functions.append(value)  # type: ignore[arg-type]


def _mentions(function: FunctionType, code: CodeType) -> Iterator[tuple[object, str, int | None]]:
    """What each global or enclosed name in `code`, and each dotted path from one, refers to."""
    enclosed = {}
    for variable, cell in zip(
        function.__code__.co_freevars, function.__closure__ or (), strict=True
    ):
        with suppress(ValueError):  # The variable has no value yet.
            enclosed[variable] = cell.cell_contents
    value: object = None
    name = ""
    for step in dis.get_instructions(code):
        if step.opname == "EXTENDED_ARG":  # A part of the next instruction.
            continue
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            scope = function.__globals__ if step.opname == "LOAD_GLOBAL" else enclosed
            value, name = resolved(scope.get(step.argval)), step.argval
        elif step.opname == "LOAD_ATTR" and type(value) in (ModuleType, type):
            value, name = attribute_of(value, step.argval), f"{name}.{step.argval}"
        else:
            value = None
            continue
        yield value, name, step.positions.lineno if step.positions else None
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _mentions(function, constant)
