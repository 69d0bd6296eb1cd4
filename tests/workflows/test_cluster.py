"""What a server says about itself."""

import pytest

from tests.workflows.wire import refused


@pytest.mark.parametrize("service", ["", "temporal.api.workflowservice.v1.WorkflowService"])
async def test_health_check_says_serving(client, service):
    assert await client.service_client.check_health(service=service)


@pytest.mark.perdure_only
async def test_health_of_an_unknown_service_is_not_found(client):
    with refused("NOT_FOUND"):
        await client.service_client.check_health(service="billing")


async def test_cluster_keeps_its_id(wire):
    first, second = await wire.call("GetClusterInfo"), await wire.call("GetClusterInfo")

    assert first.cluster_id == second.cluster_id != ""
    assert first.cluster_name == "active"
