"""Every method and route, against every role and across namespaces."""

import pytest
from starlette.responses import JSONResponse
from starlette.routing import Route

from perdure.api import enums
from perdure.core import audit
from perdure.core.credentials import Role
from perdure.server import grpc, http, policy
from perdure.server.console.app import Pages, is_for_console
from tests.security.conftest import REQUESTS, start

DENIED, UNKNOWN = "PERMISSION_DENIED", "UNAUTHENTICATED"


def routes_of(site):
    return {
        f"{method} {route.path}"
        for route in (*http.routes(site.engine).routes, *Pages(None).routes)
        for method in route.methods - {"HEAD"}
    }


async def test_everything_served_has_an_entry(site):
    served = {*REQUESTS, grpc.HEALTH_CHECK, *routes_of(site)}
    assert served - {*policy.LEAST_ROLE, *policy.PUBLIC} == set()
    assert not policy.PUBLIC & policy.LEAST_ROLE.keys()


def test_roles_keep_to_their_kind_of_method():
    """The table, checked against the methods' own names."""
    for method in REQUESTS:
        least = policy.LEAST_ROLE[method]
        reads = method.startswith(("Describe", "Get", "List", "Count", "Scan", "Query"))
        assert (least == Role.READER) == (reads or method == "PollWorkflowExecutionUpdate"), method
        if method.startswith(("Respond", "Record")) or method.endswith("TaskQueue"):
            assert reads or least == Role.WORKER, method
        if method.startswith(("Delete", "Terminate", "Set", "Create")):
            assert least >= Role.OPERATOR, method
        assert (least >= Role.OPERATOR) == (method in audit.TARGETS), method


async def test_every_method_against_every_role(site):
    await site.register("shop")
    tokens = {role: await site.token(role, "default") for role in Role}
    foreign = await site.token(Role.ADMIN, "shop")
    for method, kind in REQUESTS.items():
        named = "namespace" in kind.DESCRIPTOR.fields_by_name
        fields = {"namespace": "default"} if named else {}
        for stranger in (None, "any-key"):
            assert await site.status(stranger, method, **fields) == UNKNOWN, method
        for role, token in tokens.items():
            status = await site.status(token, method, **fields)
            assert status not in (UNKNOWN, "INTERNAL"), (method, role)
            assert (status == DENIED) == (role < policy.LEAST_ROLE[method]), (method, role)
        for asked in (fields, {}):
            status = await site.status(foreign, method, **asked)
            assert status == ("OK" if method in policy.NODE_WIDE else DENIED), method


async def test_every_route_against_every_role(site):
    await site.register("shop")
    tokens = {role: await site.token(role, "default") for role in Role}
    foreign = await site.token(Role.ADMIN, "shop")
    cookie = {"Cookie": f"perdure_form_{site.address.rpartition(':')[2]}=mine"}
    for action in routes_of(site):
        method, path = action.split()
        names_namespace = path == "/api/namespaces/{name}"
        if names_namespace:
            path = "/api/namespaces/default"
        if method == "POST" and is_for_console(path):  # So that only the policy can refuse it.
            path += "?form_token=mine"
        anonymous = await site.http(None, path, method, **cookie)
        if action in policy.PUBLIC:
            expected = (401,) if action.endswith("/sign-in") else (200, 303)
            assert anonymous.status_code in expected, action
            continue
        assert (anonymous.status_code, anonymous.headers["WWW-Authenticate"]) == (401, "Bearer")
        for role, token in tokens.items():
            status = (await site.http(token, path, method, **cookie)).status_code
            assert status not in (401, 500), (action, role)
            assert (status == 403) == (role < policy.LEAST_ROLE[action]), (action, role)
        status = (await site.http(foreign, path, method, **cookie)).status_code
        assert (status == 403) == (names_namespace or action not in policy.NODE_WIDE), action


async def test_route_needs_an_entry_its_role_and_its_namespace(open_site, monkeypatch):
    async def echo(request):
        return JSONResponse([request.state.namespace, request.state.credential.name])

    def with_more(engine, routes=http.routes):
        app = routes(engine)
        app.routes.extend([Route("/unlisted", echo), Route("/runs/{id}", echo, methods=["POST"])])
        return app

    monkeypatch.setattr(http, "routes", with_more)
    monkeypatch.setitem(policy.LEAST_ROLE, "POST /runs/{id}", Role.CLIENT)
    site = await open_site()
    await site.register("shop")
    client = await site.token(Role.CLIENT, "shop", name="till")
    in_shop = {"X-Namespace": "shop"}
    assert (await site.http(site.admin, "/unlisted")).status_code == 403
    assert (await site.http(client, "/runs/7", "POST", **in_shop)).json() == ["shop", "till"]
    assert (await site.http(client, "/runs/7", "POST")).status_code == 403
    reader = await site.token(Role.READER)
    assert (await site.http(reader, "/runs/7", "POST", **in_shop)).status_code == 403
    assert (await site.http(None, "/nothing")).status_code == 401
    assert (await site.http(reader, "/nothing")).status_code == 404


async def test_method_without_an_entry_is_denied_even_to_an_admin(site, monkeypatch):
    monkeypatch.delitem(policy.LEAST_ROLE, "GetClusterInfo")
    assert await site.status(site.admin, "GetClusterInfo") == DENIED


async def test_task_token_is_useless_in_another_namespace(site):
    await site.register("shop")
    own, other = await site.token(Role.WORKER, "shop"), await site.token(Role.WORKER, "default")
    await site.call(own, "StartWorkflowExecution", **start("shop"))
    queue = {"name": "orders"}
    task = await site.call(own, "PollWorkflowTaskQueue", namespace="shop", task_queue=queue)
    by_token = [m for m, kind in REQUESTS.items() if "task_token" in kind.DESCRIPTOR.fields_by_name]
    assert len(by_token) >= 7
    for method in by_token:
        for namespace, status in (("", DENIED), ("shop", DENIED), ("default", "INVALID_ARGUMENT")):
            fields = {"namespace": namespace, "task_token": task.task_token}
            assert await site.status(other, method, **fields) == status, (method, namespace)
    assert (
        await site.status(own, "RespondWorkflowTaskCompleted", task_token=task.task_token) == "OK"
    )


async def test_other_namespaces_cannot_be_found_or_reached_by_id(site):
    await site.register("bank", "shop")
    listed = (await site.call(site.admin, "ListNamespaces")).namespaces
    ids = {each.namespace_info.name: each.namespace_info.id for each in listed}
    token = await site.token(Role.ADMIN, "shop")
    page = await site.call(token, "ListNamespaces", page_size=1)
    assert [each.namespace_info.name for each in page.namespaces] == ["shop"]
    assert not page.next_page_token
    for wanted in (ids["bank"], "no-such-id"):
        assert await site.status(token, "DescribeNamespace", id=wanted) == DENIED
        assert await site.status(token, "DeleteNamespace", namespace_id=wanted) == DENIED
    both = await site.call(token, "DescribeNamespace", namespace="shop", id=ids["bank"])
    assert both.namespace_info.name == "shop"
    mixed = {"namespace": "shop", "namespace_id": ids["bank"]}
    assert await site.status(token, "DeleteNamespace", **mixed) == "INVALID_ARGUMENT"
    assert await site.status(token, "RegisterNamespace", namespace="new") == DENIED
    assert await site.status(token, "DescribeNamespace", id=ids["shop"]) == "OK"
    assert await site.status(token, "DeleteNamespace", namespace_id=ids["shop"]) == "OK"


@pytest.mark.parametrize("part", ["start_workflow", "update_workflow"])
async def test_multi_operation_cannot_name_another_namespace_inside(site, part):
    token = await site.token(Role.CLIENT, "default")
    operations = [{part: {"namespace": "bank"}}]
    fields = {"namespace": "default", "operations": operations}
    assert await site.status(token, "ExecuteMultiOperation", **fields) == DENIED


async def test_client_cannot_terminate_or_take_a_task_by_way_of_a_start(site):
    token = await site.token(Role.CLIENT)
    eager = await site.call(token, "StartWorkflowExecution", **start(request_eager_execution=True))
    assert eager.started
    assert not eager.HasField("eager_workflow_task")
    for replacing in (
        start(workflow_id_conflict_policy=enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING),
        start(workflow_id_reuse_policy=enums.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING),
    ):
        for method in ("StartWorkflowExecution", "SignalWithStartWorkflowExecution"):
            assert await site.status(token, method, **replacing) == DENIED
        fields = {"namespace": "default", "operations": [{"start_workflow": replacing}]}
        assert await site.status(token, "ExecuteMultiOperation", **fields) == DENIED
        assert await site.status(site.admin, "StartWorkflowExecution", **replacing) == "OK"
