"""When no node answers a balancer, its callers must see an outage, which they retry."""

import re
from pathlib import Path

import pytest
from temporalio.api.workflowservice import v1 as rpc

import perdure
from perdure.sdk.remote import RemoteService
from tests.harness.programs import AS_UNAVAILABLE, Balancer
from tests.harness.proxy import Proxy

EXAMPLE = (Path(__file__).parents[2] / "deploy/nginx.conf").read_text()


@pytest.mark.parametrize("errors", [AS_UNAVAILABLE, ""], ids=["as documented", "an HTML page"])
async def test_a_node_that_is_gone_is_an_outage(sqlite_server, errors):
    async with Proxy(sqlite_server.port) as link:
        with Balancer([f"127.0.0.1:{link.port}"], errors) as balancer:
            service = await RemoteService.open(balancer.address)
            link.refusing = True
            link.drop_connections()
            with pytest.raises(perdure.Unavailable) as caught:
                await service.call(rpc.GetClusterInfoRequest(), rpc.GetClusterInfoResponse)
    assert ("HTTP 502" in str(caught.value)) == (not errors)


def test_the_example_has_the_settings_that_are_tested():
    def settings(text):
        return {each.strip() for each in re.split(r"[;{}\n]", text)}

    assert settings(AS_UNAVAILABLE) <= settings(EXAMPLE)
