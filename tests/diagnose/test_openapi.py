"""The description is valid and whole, and nothing that Schemathesis makes of it gets a 500.

Set PERDURE_FUZZ_EXAMPLES to try that many requests on each operation, invalid ones among them.
"""

import asyncio
import os

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import response_schema_conformance

import perdure
from perdure.server import http
from perdure.server.catalogue import OPERATIONS
from tests.operator.shop import SHOP, basket

EXAMPLES = int(os.environ.get("PERDURE_FUZZ_EXAMPLES", "0"))
# Invalid requests take seven times as long to make.
MODES = list(GenerationMode) if EXAMPLES else [GenerationMode.POSITIVE]
# Made-up names alone would reach little but the 404s.
REAL = {"workflow_id": "basket", "name": "shop", "task_queue": "shop", "queue": "shop"}


async def test_every_route_is_described(watch):
    document = await watch.get("/openapi.json")
    schemathesis.openapi.from_dict(document).validate()
    # Two reports of one name would be told apart by their modules, which a client should not see.
    assert [name for name in document["components"]["schemas"] if "." in name] == []
    described = {(m.upper(), path) for path, item in document["paths"].items() for m in item}
    routes = http.routes(watch.engine).routes
    assert described == {(m, route.path) for route in routes for m in route.methods - {"HEAD"}}


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # Schemathesis does.
async def test_no_request_gets_a_500(watch):
    client, address = watch.site.client, f"http://{watch.site.address}"
    schema = schemathesis.openapi.from_dict(await watch.get("/openapi.json"))
    statuses = set()

    def fuzz(operation, session):
        modes = [operation.as_strategy(generation_mode=mode) for mode in MODES]

        @seed(6)
        @settings(
            max_examples=EXAMPLES or 3,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(modes), st.booleans())
        def attempt(case, is_made_up):
            for part in (case.path_parameters, case.query, case.body):
                if isinstance(part, dict) and not is_made_up:
                    part.update({name: REAL[name] for name in REAL.keys() & part.keys()})
            if not is_made_up:
                case.headers.pop("X-Namespace", None)
            try:
                response = case.call(base_url=address, session=session, timeout=1)
            except requests.Timeout:  # It waits, as asked, for a worker or a result.
                return
            statuses.add(response.status_code)
            assert response.status_code != 500, case.as_curl_command()
            case.validate_response(response, checks=[response_schema_conformance])

        attempt()

    def fuzz_all():
        with requests.Session() as session:
            session.trust_env = False
            for each in OPERATIONS:
                method, path = each.routes[0].split()
                fuzz(schema[path][method], session)

    async with perdure.Worker(client, "shop", SHOP):
        await client.start(basket, {}, id="basket", queue="shop")
        await asyncio.to_thread(fuzz_all)
    assert {200, 400, 404} <= statuses
