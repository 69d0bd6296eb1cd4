"""Servers in the test's own process, whose tokens are noticed within 10 ms."""

from contextlib import AsyncExitStack
from datetime import timedelta

import httpx
import pytest
from temporalio.service import ConnectConfig, RPCError, ServiceClient

from perdure.core.credentials import Role
from perdure.engine import Engine, credentials
from perdure.engine.calls import HANDLERS
from perdure.sdk.remote import _route
from perdure.server import keyring, listen
from perdure.store import audit

REQUESTS = {kind.__name__.removesuffix("Request"): kind for kind in HANDLERS}


class Site:
    def __init__(self, engine, address=None):
        self.engine = engine
        self.database = engine and engine.node.database
        self.address = address
        self.admin = None
        self._client = None
        self._tokens = 0

    async def token(self, role=Role.ADMIN, *namespaces, name=None):
        self._tokens += 1
        name = name or f"{role}-{self._tokens}"
        return (await credentials.create(self.database, name, role, namespaces or None))[1]

    async def call(self, token, method, /, **fields):
        """Make one gRPC call with the official SDK, with no retries."""
        # Connecting is itself a call. The metadata below then replaces this key.
        config = ConnectConfig(self.address, self.admin or token, tls=False)
        self._client = self._client or await ServiceClient.connect(config)
        request = REQUESTS[method](**fields)
        service, name = _route(request.DESCRIPTOR.full_name)
        metadata = {"authorization": f"Bearer {token}" if token else ""}
        call = getattr(getattr(self._client, service), name)
        return await call(request, metadata=metadata, timeout=timedelta(seconds=30))

    async def status(self, token, method, /, **fields):
        try:
            await self.call(token, method, **fields)
        except RPCError as error:
            return error.status.name
        return "OK"

    async def http(self, token, path, method="GET", **headers):
        if token:
            headers["Authorization"] = f"Bearer {token}"
        # Plain HTTP has no use for the system's authorities, which are slow to load.
        async with httpx.AsyncClient(verify=False, trust_env=False) as client:
            return await client.request(method, f"http://{self.address}{path}", headers=headers)

    async def register(self, *names):
        for name in names:
            retention = {"seconds": 86_400}
            request = REQUESTS["RegisterNamespace"](
                namespace=name, workflow_execution_retention_period=retention
            )
            await self.engine.call(request, None)

    async def trail(self, **equal):
        return await self.database.search(audit.newest(1000, **equal))


def start(namespace="default", workflow_id="order-1", **more):
    return {
        "namespace": namespace,
        "workflow_id": workflow_id,
        "workflow_type": {"name": "order"},
        "task_queue": {"name": "orders"},
        **more,
    }


@pytest.fixture
async def open_site(monkeypatch):
    monkeypatch.setattr(keyring, "REFRESH_S", 0.01)
    monkeypatch.setattr(keyring, "READ_GAP_S", 0.001)
    async with AsyncExitStack() as stack:

        async def open_site(database=":memory:", *, locked=True, exposure=None):
            """A locked site has `admin`, a token that may do everything."""
            engine = await Engine.open(database)
            stack.push_async_callback(engine.close)
            site = Site(engine)
            if locked:
                site.admin = await site.token(name="root")
            site.address = await stack.enter_async_context(
                listen(engine, port=0, exposure=exposure)
            )
            return site

        yield open_site


@pytest.fixture
async def site(open_site):
    return await open_site()
