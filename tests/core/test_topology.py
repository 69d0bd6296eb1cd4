import pytest

from perdure.api.errors import InvalidArgument
from perdure.core.topology import Topology

API = "api_ingress control_plane matching history_projection"


@pytest.mark.parametrize(
    ("names", "shape", "process_class", "roles"),
    [
        ([], "standalone_server", "server_http_node", f"{API} scheduler"),
        (API.split()[::-1], "standalone_server", "server_http_node", API),
        ([" Server-HTTP-Node "], "standalone_server", "server_http_node", API),
        (["scheduler"], "standalone_server", "scheduler_node", "scheduler"),
        (["worker_node"], "standalone_server", "worker_node", "execution_plane"),
        (["execution_node"], "split_control_execution", "execution_node", "execution_plane"),
        (["matching, scheduler"], "split_control_execution", "matching_node", "matching scheduler"),
        (["matching", "api_ingress"], "split_control_execution", None, "api_ingress matching"),
    ],
)
def test_roles_name_a_shape_and_a_class(names, shape, process_class, roles):
    assert Topology.of_server(names) == Topology(shape, process_class, tuple(roles.split()))


@pytest.mark.parametrize(
    ("names", "shape", "message"),
    [
        (["sheduler"], None, "'sheduler' is neither a role .*scheduler"),
        (["application_process"], None, "neither a role"),
        (["scheduler"], "embedded", "not 'embedded'"),
        (
            ["ingress_node"],
            "standalone_server",
            "ingress_node cannot be a node of standalone_server",
        ),
    ],
)
def test_what_fits_no_server_is_refused(names, shape, message):
    with pytest.raises(InvalidArgument, match=message):
        Topology.of_server(names, shape)
