"""The record that operators' actions leave."""

import asyncio
import json

import pytest
from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import NotFound, Unavailable
from perdure.core import audit
from perdure.core.credentials import Role
from perdure.engine import audit as recorder
from perdure.store import audit as store
from tests.security.conftest import REQUESTS, start

TERMINATE = "TerminateWorkflowExecution"


def terminate(workflow_id="order-1", **more):
    return {"namespace": "default", "workflow_execution": {"workflow_id": workflow_id}, **more}


async def test_entry_says_who_did_what_to_which_and_how_it_ended(open_site, database):
    site = await open_site(database)
    ada = await site.token(Role.OPERATOR, name="ada")
    till = await site.token(Role.CLIENT, name="till")
    await site.call(till, "StartWorkflowExecution", **start())
    before = site.engine.node.clock.now()
    card = {"payloads": [{"data": b"4111 1111"}]}
    for token in (till, ada, ada):
        await site.status(token, TERMINATE, **terminate(reason="fraud", details=card))
    entries = await site.trail(target="order-1")
    assert [(each.actor, each.outcome) for each in entries] == [
        ("token:till", "permission_denied"),
        ("token:ada", "ok"),
        ("token:ada", "not_found"),
    ]
    for entry in entries:
        assert (entry.action, entry.namespace) == (TERMINATE, "default")
        assert json.loads(entry.details) == {"reason": "fraud"}
        assert before <= entry.at <= site.engine.node.clock.now()
    assert await site.status(ada, TERMINATE, **terminate("a\0" * 9000)) == "INVALID_ARGUMENT"
    assert len((await site.trail())[-1].target) == 1000


async def test_denials_over_http_are_recorded_if_only_operators_may_ask(site):
    await site.register("shop")
    till = await site.token(Role.CLIENT, name="till")
    keeper = await site.token(Role.ADMIN, "shop", name="keeper")
    for token, method, path in (
        (till, "POST", "/api/workflows/a%2F1/terminate?reason=fraud&unknown=1"),
        (till, "POST", "/api/system/retention?period=1&period=2"),
        (keeper, "POST", "/api/task-queues/mail/pause"),
        (keeper, "DELETE", "/api/namespaces/default"),
        (keeper, "GET", "/api/workflows"),
    ):
        assert (await site.http(token, path, method)).status_code == 403
    denials = await site.trail(outcome="permission_denied")
    assert [(e.actor, e.action, e.target, json.loads(e.details)) for e in denials] == [
        ("token:till", "terminate_run", "a/1", {"reason": "fraud"}),
        ("token:till", "set_retention", "default", {}),
        ("token:keeper", "pause_task_queue", "mail", {}),
        ("token:keeper", "delete_namespace", "default", {}),
    ]


@pytest.mark.parametrize("method", audit.TARGETS)
def test_every_action_names_its_target(method):
    fields = "the-target"
    for name in reversed(audit.TARGETS[method].split(".")):
        fields = {name: fields}
    assert audit.draft(REQUESTS[method](**fields), "ada", 1, 1).target == "the-target"


def test_details_tell_which_batch_and_hold_no_payloads():
    signal = {"signal": "stop", "input": {"payloads": [{"data": b"private"}]}}
    for operation, told in (
        ({"signal_operation": signal}, {"signal_operation.signal": "stop"}),
        ({"deletion_operation": {}}, {"deletion_operation": True}),
    ):
        request = api.StartBatchOperationRequest(visibility_query="A = 1", **operation)
        details = json.loads(audit.draft(request, "ada", 1, 1).details)
        assert details == {"visibility_query": "A = 1", **told}
    request = api.RegisterNamespaceRequest(security_token="private", data={"key": "private"})
    assert json.loads(audit.draft(request, "ada", 1, 1).details) == {"data": "key"}


async def test_callers_without_tokens_are_recorded_too(open_site):
    site = await open_site(locked=False)
    await site.status(None, TERMINATE, **terminate())
    with pytest.raises(NotFound):
        await site.engine.call(REQUESTS[TERMINATE](**terminate()), None)
    assert [each.actor.partition(":")[0] for each in await site.trail()] == ["anonymous", "local"]


async def test_action_that_cannot_be_recorded_does_not_happen(site, monkeypatch):
    def failing(entries, trim):
        raise Unavailable("the disk is full")

    await site.call(site.admin, "StartWorkflowExecution", **start())
    with monkeypatch.context() as patch:
        patch.setattr(store, "put", failing)
        assert await site.status(site.admin, TERMINATE, **terminate()) == "UNAVAILABLE"
    assert await site.status(site.admin, TERMINATE, **terminate()) == "OK"


async def test_entry_is_durable_before_its_action_and_stays_unknown_if_that_is_cut_short(site):
    async def act():
        assert len(await site.trail(target="order-1")) == 1
        raise Unavailable("the commit's reply was lost")

    trail = site.engine.node.audit
    with pytest.raises(Unavailable):
        await trail.perform(trail.draft(REQUESTS[TERMINATE](**terminate()), "ada"), act)
    assert [each.outcome for each in await site.trail(target="order-1")] == ["unknown"]


async def test_trail_is_bounded_and_denials_crowd_out_only_denials(
    open_site, database, monkeypatch
):
    monkeypatch.setattr(store, "KEPT", 5)
    monkeypatch.setattr(store, "KEPT_DENIED", 3)
    monkeypatch.setattr(recorder, "TRIM_EVERY", 0)
    site = await open_site(database)
    reader = await site.token(Role.READER)
    for number in range(7):
        await site.status(site.admin, TERMINATE, **terminate(f"done-{number}"))
    await asyncio.gather(*(site.status(reader, TERMINATE, **terminate("no")) for _ in range(20)))
    kept = [each.target for each in await site.trail()]
    assert kept == [*(f"done-{number}" for number in range(2, 7)), "no", "no", "no"]
