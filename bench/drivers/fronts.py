"""The same few things asked of Perdure and of Temporal, over HTTP and on the command line.

Each method returns what its caller needs to check the answer.
"""

import asyncio
import json
import sys
from collections.abc import Sequence
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode

import msgspec

from bench.drivers.temporal_sdk import QUEUE
from bench.systems import program
from bench.workloads import WrongResult, expect

KEEPER = "keeper"
LISTED = "WorkflowType = 'chain'"
# The most that Perdure gives at once. Temporal chooses for itself.
PAGE_EVENTS = 1000


class Http:
    """On the standard library's client, as a richer one would take longer than either server."""

    def __init__(self, connection: HTTPConnection, root: str) -> None:
        self._connection, self._root = connection, root

    async def get(self, path: str, **query: str | int) -> Any:
        return await asyncio.to_thread(self._ask, "GET", f"{path}?{urlencode(query)}", None)

    async def post(self, path: str, **body: object) -> Any:
        return await asyncio.to_thread(self._ask, "POST", path, msgspec.json.encode(body))

    def _ask(self, method: str, path: str, body: bytes | None) -> Any:
        headers = {"Content-Type": "application/json"}
        self._connection.request(method, self._root + path, body, headers)
        reply = self._connection.getresponse()
        data = reply.read()
        if reply.status >= 300:
            raise WrongResult(f"{method} {path} returned {reply.status}: {data.decode()}")
        return msgspec.json.decode(data)


class PerdureHttp:
    def __init__(self, connection: HTTPConnection) -> None:
        self._http = Http(connection, "/api/workflows")

    async def start(self, id: str, text: str) -> str:
        body = {"workflow_type": KEEPER, "task_queue": QUEUE, "workflow_id": id, "input": [text]}
        return (await self._http.post("", **body))["run_id"]

    async def signal(self, id: str, text: str) -> None:
        await self._http.post(f"/{id}/signal/keep", input=[text])

    async def query(self, id: str) -> str:
        return (await self._http.post(f"/{id}/query/read"))["result"]

    async def update(self, id: str, text: str) -> str:
        return (await self._http.post(f"/{id}/update/swap", input=[text]))["result"]

    async def terminate(self, id: str) -> None:
        await self._http.post(f"/{id}/terminate")

    async def describe(self, id: str) -> str:
        return (await self._http.get(f"/{id}"))["run_id"]

    async def list(self, runs: int) -> Sequence[object]:
        return (await self._http.get("", query=LISTED, page_size=runs))["workflows"]

    async def history(self, id: str) -> Sequence[object]:
        events, token = [], ""
        while token is not None:
            page = await self._http.get(
                f"/{id}/history", page_size=PAGE_EVENTS, next_page_token=token
            )
            events += page["events"]
            token = page["next_page_token"]
        return events

    async def export(self, id: str) -> Sequence[object]:
        return (await self._http.get(f"/{id}/history/export"))["events"]


class TemporalHttp:
    def __init__(self, connection: HTTPConnection) -> None:
        self._http = Http(connection, "/api/v1/namespaces/default/workflows")

    async def start(self, id: str, text: str) -> str:
        body = {"workflowType": {"name": KEEPER}, "taskQueue": {"name": QUEUE}, "input": [text]}
        return (await self._http.post(f"/{id}", requestId=id, **body))["runId"]

    async def signal(self, id: str, text: str) -> None:
        await self._http.post(f"/{id}/signal/keep", input=[text])

    async def query(self, id: str) -> str:
        return (await self._http.post(f"/{id}/query/read", query={}))["queryResult"][0]

    async def update(self, id: str, text: str) -> str:
        request = {"meta": {"updateId": id}, "input": {"args": [text]}}
        reply = await self._http.post(f"/{id}/update/swap", request=request)
        return reply["outcome"]["success"][0]

    async def terminate(self, id: str) -> None:
        await self._http.post(f"/{id}/terminate")

    async def describe(self, id: str) -> str:
        return (await self._http.get(f"/{id}"))["workflowExecutionInfo"]["execution"]["runId"]

    async def list(self, runs: int) -> Sequence[object]:
        return (await self._http.get("", query=LISTED, pageSize=runs)).get("executions", [])

    async def history(self, id: str) -> Sequence[object]:
        events, token = [], ""
        while token is not None:
            page = await self._http.get(f"/{id}/history", nextPageToken=token)
            events += page["history"]["events"]
            token = page.get("nextPageToken")
        return events

    export = history


class Command:
    def __init__(self, program: Sequence[str], options: Sequence[str]) -> None:
        self._program, self._options = program, options

    async def help(self) -> str:
        return await self._run("--help")

    async def _ask(self, *words: str) -> Any:
        return json.loads(await self._tell(*words))

    async def _tell(self, *words: str) -> str:
        return await self._run(*words, *self._options)

    async def _run(self, *words: str) -> str:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*self._program, *words, stdout=pipe)
        printed, _ = await process.communicate()
        expect(process.returncode, 0, f"the command {' '.join(words[:2])}")
        return printed.decode()


class PerdureCommand(Command):
    def __init__(self, *target: str) -> None:
        super().__init__([sys.executable, "-m", "perdure"], [*target, "--json"])

    async def start(self, id: str, text: str) -> str:
        words = KEEPER, json.dumps(text), "--queue", QUEUE, "--id", id
        return (await self._ask("workflow", "start", *words))["run_id"]

    async def signal(self, id: str, text: str) -> None:
        await self._tell("workflow", "signal", id, "keep", json.dumps(text))

    async def query(self, id: str) -> str:
        return (await self._ask("workflow", "query", id, "read"))["result"]

    async def describe(self, id: str) -> str:
        return (await self._ask("workflow", "show", id))["run_id"]

    async def list(self, runs: int) -> Sequence[object]:
        words = "--query", LISTED, "--limit", str(runs)
        return (await self._ask("workflow", "list", *words))["workflows"]

    async def export(self, id: str) -> Sequence[object]:
        return (await self._ask("history-export", id))["events"]


class TemporalCommand(Command):
    def __init__(self, address: str) -> None:
        super().__init__([program("temporal")], ["--address", address, "--output", "json"])

    async def start(self, id: str, text: str) -> str:
        words = "--type", KEEPER, "--task-queue", QUEUE, "-w", id, "--input", json.dumps(text)
        return (await self._ask("workflow", "start", *words))["runId"]

    async def signal(self, id: str, text: str) -> None:
        words = "-w", id, "--name", "keep", "--input", json.dumps(text)
        await self._tell("workflow", "signal", *words)

    async def query(self, id: str) -> str:
        return (await self._ask("workflow", "query", "-w", id, "--name", "read"))["queryResult"][0]

    async def describe(self, id: str) -> str:
        described = await self._ask("workflow", "describe", "-w", id)
        return described["workflowExecutionInfo"]["execution"]["runId"]

    async def list(self, runs: int) -> Sequence[object]:
        return await self._ask("workflow", "list", "--query", LISTED, "--limit", str(runs))

    async def export(self, id: str) -> Sequence[object]:
        return (await self._ask("workflow", "show", "-w", id))["events"]
