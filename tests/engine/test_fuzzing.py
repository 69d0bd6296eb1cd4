"""Whatever reaches one of Perdure's own parsers gets an answer, or a refusal that blames it.

`FAULT_SCALE=100 FAULT_SEED=7` runs other inputs, and for longer.
"""

import gzip
from contextlib import suppress
from operator import attrgetter
from random import Random

import msgspec
import pytest
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest

from perdure.api.errors import Code, ServiceError
from perdure.core.tokens import decode
from perdure.engine import Caller
from perdure.engine.calls import HANDLERS
from perdure.server import grpc
from tests.faults import SEED, scaled
from tests.workflows import commands

ROUNDS = scaled(200)
ODD_VALUES = [
    *(0, -1, 1, 2**31, 2**63 - 1, 2**63, -(2**63), 2**64 - 1, 1.5, float("nan"), float("inf")),
    *("", "\0", "a" * 5000, "%", "ž", b"", b"\xff", None, True, [], [[]], [1, "a"], {}),
]
TYPES = ["Text", "Keyword", "Int", "Double", "Bool", "Datetime", "KeywordList"]
NAMES = [*(f"My{kind}" for kind in TYPES), "WorkflowId", "RunId", "StartTime", "CloseTime"]
NAMES += ["ExecutionStatus", "ExecutionDuration", "HistoryLength", "`WorkflowType`", "Nothing"]
LITERALS = [
    *("0", "-1", "1e999", "9223372036854775808", "-9223372036854775809", ".5", "1" * 400, "true"),
    *("''", "'Running'", "'\0'", "'%_\\''", '"a""b"', "“a”", "'1h'", "'99999999999h'"),
    *("'2027-01-01T00:00:00Z'", "'0001-01-01T00:00:00+23:59'", "'9999-12-31T23:59:60Z'", "'nan'"),
]
OPERATORS = ["=", "!=", "<", ">=", "STARTS_WITH", "NOT STARTS_WITH"]


@pytest.fixture
def random():
    return Random(SEED)


async def outcome(call, what):
    try:
        await call
    except ServiceError as error:
        assert error.code not in (Code.INTERNAL, Code.UNAVAILABLE), what
        return error.code
    except Exception as error:
        error.add_note(repr(what))
        raise
    return Code.OK


def scramble(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        data[at : at + random.randrange(3)] = random.randbytes(random.randrange(3))
    return bytes(data)


def forge(random, token):
    """Mostly keep the token's structure, which scrambled bytes seldom do."""

    def alter(value):
        if isinstance(value, list) and value and random.random() < 0.9:
            at = random.randrange(len(value))
            return [*value[:at], alter(value[at]), *value[at + 1 :]]
        return random.choice(ODD_VALUES)

    if random.random() < 0.3:
        return scramble(random, token)
    try:
        return msgspec.msgpack.encode(alter(msgspec.msgpack.decode(token)))
    except msgspec.DecodeError:
        return scramble(random, token)


def any_filter(random, depth=0):
    name, (one, other) = random.choice(NAMES), random.choices(LITERALS, k=2)
    if depth < 3 and random.random() < 0.3:
        left, right = any_filter(random, depth + 1), any_filter(random, depth + 1)
        return random.choice([f"({left} OR {right})", f"{left} and {right}", f"NOT ({left})"])
    tests = [f"{operator} {one}" for operator in OPERATORS]
    tests += [f"IN ({one}, {other})", f"BETWEEN {one} AND {other}", "IS NULL", "IS NOT NULL"]
    return f"{name} {random.choice(tests)}"


async def test_filters(wire, random):
    kinds = {f"My{kind}": number for number, kind in enumerate(TYPES, start=1)}
    request = AddSearchAttributesRequest(namespace="default", search_attributes=kinds)
    await wire.engine.answer(request, Caller())
    await wire.start()
    seen = set()
    for _ in range(ROUNDS):
        query = any_filter(random)
        query += random.choice(["", "", " ORDER BY {} DESC", " GROUP BY {}"]).format(
            random.choice(NAMES)
        )
        if random.random() < 0.3:
            query = scramble(random, query.encode()).decode(errors="replace")
        for method in ("ListWorkflowExecutions", "CountWorkflowExecutions"):
            seen.add(await outcome(wire.call(method, query=query), query))
    assert {Code.OK, Code.INVALID_ARGUMENT} <= seen


async def test_page_tokens(wire, random):
    runs = [await wire.start() for _ in range(3)]
    execution = {"workflow_id": runs[0].id}
    calls = [
        ("ListWorkflowExecutions", {"page_size": 1}),
        ("ListWorkflowExecutions", {"page_size": 1, "query": "ORDER BY WorkflowId, CloseTime"}),
        ("GetWorkflowExecutionHistory", {"execution": execution, "maximum_page_size": 1}),
        ("GetWorkflowExecutionHistoryReverse", {"execution": execution, "maximum_page_size": 1}),
    ]
    tokens = [(await wire.call(method, **fields)).next_page_token for method, fields in calls]
    assert all(tokens)
    others = ["ListSchedules", "ListWorkers", "ListBatchOperations", "ListWorkerDeployments"]
    calls += [(method, {}) for method in [*others, "ListNamespaces"]]
    for _ in range(ROUNDS):
        for (method, fields), token in zip(calls, tokens * 3, strict=False):
            forged = forge(random, token)
            await outcome(wire.call(method, next_page_token=forged, **fields), (method, forged))


def proof_in(token):
    """What a forger could not guess."""
    with suppress(ServiceError):
        return attrgetter("workflow_id", "task", "lease")(decode(token))
    return None


async def test_task_tokens(wire, random):
    run = await wire.begin(commands.activity(wire))
    await wire.start()
    tokens = [(await wire.poll_activity()).task_token, (await wire.poll()).task_token]
    before = await run.events()
    methods = [
        kind.__name__.removesuffix("Request")
        for kind in HANDLERS
        if "task_token" in kind.DESCRIPTOR.fields_by_name
    ]
    for _ in range(ROUNDS * 2):
        method, forged = random.choice(methods), forge(random, random.choice(tokens))
        if proof_in(forged) not in map(proof_in, tokens):
            namespace = random.choice(["default", ""])
            await outcome(
                wire.call(method, task_token=forged, namespace=namespace), (method, forged)
            )
    assert await run.events() == before


def test_frames(random):
    named = [kind for kind in HANDLERS if "namespace" in kind.DESCRIPTOR.fields_by_name]
    requests = [kind(namespace="default") for kind in named]
    seen = set()
    for _ in range(ROUNDS * 10):
        request, compressed = random.choice(requests), random.randrange(2)
        data = request.SerializeToString()
        data = scramble(random, data) if random.random() < 0.5 else data
        data = gzip.compress(data, mtime=0) if compressed else data
        body = bytes([compressed]) + len(data).to_bytes(4) + data
        body = scramble(random, body) if random.random() < 0.5 else body
        try:
            grpc.parse(type(request), grpc.unframe(body, b"gzip"))
            grpc.parse_timeout(random.choice([b"70S", scramble(random, b"1500m")]))
            seen.add(Code.OK)
        except ServiceError as error:
            seen.add(error.code)
    assert seen == {Code.OK, Code.INVALID_ARGUMENT}
