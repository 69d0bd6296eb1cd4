"""Listing, reading and commanding runs."""

from urllib.parse import quote

import pytest

import perdure
from perdure.api.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from perdure.operator.routes import (
    archive_run,
    cancel_run,
    describe_run,
    explain_run,
    list_runs,
    list_workflow_runs,
    query_run,
    read_history,
    read_timeline,
    rebuild_projections,
    reset_run,
    signal_run,
    start_run,
    terminate_run,
    update_run,
)
from perdure.server.policy import LEAST_ROLE
from perdure.store.database import change
from tests.operator.shop import SHOP, order, rounds

ODD_ID = "objednávka 7/runs/ž?#%"


def ids(found):
    return [run.workflow_id for run in found.workflows]


async def test_a_run_from_start_to_archive(site):
    ask = site.remote
    async with perdure.Worker(site.client, "shop", SHOP):
        started = await ask(start_run, "basket", "shop", ODD_ID, [{"who": "Žofie"}], memo={"a": 1})
        updated = await ask(update_run, ODD_ID, "add/item", ["tea", 2])
        assert (updated.update_status, updated.result) == ("completed", 2)
        assert (await ask(query_run, ODD_ID, "items")).result == {"tea": 2}
        with pytest.raises(FailedPrecondition, match="still running"):
            await ask(archive_run, ODD_ID)
        await ask(signal_run, ODD_ID, "checkout", [True], started.run_id)
        await site.client.handle(ODD_ID).result()
    run = await ask(describe_run, ODD_ID)
    assert (run.status, run.input, run.output) == ("completed", [{"who": "Žofie"}], {"tea": 2})
    assert (run.memo, run.actions.can_archive, run.actions.can_signal) == ({"a": 1}, True, False)
    steps = (await ask(read_timeline, ODD_ID)).steps
    assert [(step.kind, step.status, step.input, step.output) for step in steps[1:3]] == [
        ("update", "completed", ["tea", 2], 2),
        ("signal", "received", [True], None),
    ]
    assert ids(await ask(list_runs)) == [ODD_ID]
    assert (await ask(archive_run, ODD_ID)).outcome == "archived"
    assert (await ask(archive_run, ODD_ID)).outcome == "archive_not_needed"
    assert ids(await ask(list_runs)) == []
    assert ids(await ask(list_runs, "archived")) == ids(await ask(list_runs, "all")) == [ODD_ID]
    assert (await ask(describe_run, ODD_ID)).archived_at >= run.closed_at
    for root in ("/api/workflows", "/waterline/api/instances"):
        for which in ("", f"/runs/{run.run_id}"):
            for tail in ("", "/history", "/debug", "/timeline"):
                reply = await site.http.get(f"{root}/{quote(ODD_ID, safe='')}{which}{tail}")
                assert (reply.json()["workflow_id"], reply.json()["run_id"]) == (ODD_ID, run.run_id)


async def test_a_command_that_does_not_fit_is_409_and_a_missing_run_404(memory_site):
    await memory_site.local(start_run, "basket", "shop", "a")
    await memory_site.local(terminate_run, "a", reason="a test")
    assert (await memory_site.local(describe_run, "a")).closed_reason == "a test"
    for tail in ("cancel", "terminate", "signal/x", "update/x", "query/x"):
        assert (await memory_site.http.post(f"/api/workflows/a/{tail}")).status_code == 409
    for tail in ("cancel", "terminate", "signal/x", "update/x", "query/x", "reset", "archive"):
        reply = await memory_site.http.post(f"/api/workflows/b/{tail}")
        assert (reply.status_code, reply.json()["reason"]) == (404, "instance_not_found")
    with pytest.raises(AlreadyExists, match="terminated"):
        await memory_site.remote(start_run, "basket", "shop", "a")
    again = await memory_site.remote(start_run, "basket", "shop", "a", None, "reuse-closed")
    same = await memory_site.remote(start_run, "basket", "shop", "a", None, "use-existing")
    assert (same.run_id, same.outcome) == (again.run_id, "returned_existing_active")
    with pytest.raises(NotFound, match="no run"):
        await memory_site.remote(describe_run, "b", again.run_id)


async def test_updates_and_queries_that_go_wrong_are_told_apart(memory_site):
    ask = memory_site.remote
    await ask(start_run, "basket", "shop", "a", [{}])
    with pytest.raises(perdure.api.errors.DeadlineExceeded, match="no worker of queue 'shop'"):
        await ask(query_run, "a", "items", wait_timeout_seconds=0.01)
    waiting = await ask(update_run, "a", "add/item", ["tea", 1], wait_timeout_seconds=0.01)
    assert waiting.update_status == "admitted"
    async with perdure.Worker(memory_site.client, "shop", SHOP):
        done = await ask(update_run, "a", "add/item", ["tea", 1], request_id=waiting.update_id)
        assert (done.update_status, done.result) == ("completed", 1)
        with pytest.raises(FailedPrecondition, match="rejected: at least one"):
            await ask(update_run, "a", "add/item", ["tea", 0])
        failed = await ask(update_run, "a", "add/item", ["unicorn", 1])
        assert (failed.update_status, failed.failure.type) == ("failed", "LookupError")
        with pytest.raises(FailedPrecondition, match="no handler for query 'nope'"):
            await ask(query_run, "a", "nope")
        with pytest.raises(InvalidArgument, match="list of arguments"):
            await ask(signal_run, "a", "checkout", {"really": True})
        await ask(cancel_run, "a")
        with pytest.raises(perdure.WorkflowCancelled):
            await memory_site.client.handle("a").result()
    assert (await ask(explain_run, "a")).why.code == "cancelled"


async def test_lists_filter_sort_and_page(site):
    ask = site.remote
    for name in "cadb":
        await ask(start_run, "basket" if name < "c" else "other", "shop", f"id-{name}")
    await ask(start_run, "basket", "late", "late", run_timeout_seconds=0.001)
    await ask(terminate_run, "id-a")
    with pytest.raises(perdure.WorkflowTimedOut):
        await site.client.handle("late").result()
    assert ids(await ask(list_runs, "failed")) == ["late"]
    assert ids(await ask(list_runs, "running")) == ["id-b", "id-d", "id-c"]
    assert ids(await ask(list_runs, status="terminated")) == ["id-a"]
    assert ids(await ask(list_runs, workflow_type="basket", task_queue="shop")) == ["id-b", "id-a"]
    assert ids(await ask(list_runs, query="WorkflowId > 'id-c' ORDER BY WorkflowId")) == [
        "id-d",
        "late",
    ]
    first = await ask(list_runs, id_prefix="id-", sort="-workflow_id", page_size=3)
    rest = await ask(
        list_runs, id_prefix="id-", sort="-workflow_id", next_page_token=first.next_page_token
    )
    assert (ids(first), ids(rest)) == (["id-d", "id-c", "id-b"], ["id-a"])
    assert rest.next_page_token is None
    for view in ("active", "stuck"):
        for token in ("ž", "abcd", "a"):
            with pytest.raises(InvalidArgument, match="next_page_token"):
                await ask(list_runs, view, next_page_token=token)


async def test_older_runs_are_linked_archived_and_reset(site):
    ask = site.remote
    async with perdure.Worker(site.client, "shop", SHOP):
        await (await site.client.start(rounds, 2, id="r", queue="shop")).result()
    first, second, third = (await ask(list_workflow_runs, "r")).runs
    assert [run.is_current_run for run in (first, second, third)] == [False, False, True]
    middle = await ask(describe_run, "r", second.run_id)
    assert (middle.previous_run_id, middle.next_run_id) == (first.run_id, third.run_id)
    newest = await ask(list_workflow_runs, "r", "desc", 2)
    assert ([run.run_number for run in newest.runs], newest.run_count) == ([3, 2], 3)

    await ask(archive_run, "r", second.run_id)
    assert [run.run_id for run in (await ask(list_runs)).workflows] == [third.run_id, first.run_id]
    fresh = await ask(reset_run, "r", "first", second.run_id, "try again")
    assert [run.run_id for run in (await ask(list_runs, "running")).workflows] == [fresh.run_id]
    assert (await ask(describe_run, "r")).archived_at is None
    assert [run.run_id for run in (await ask(list_runs, "archived")).workflows] == [second.run_id]


async def test_history_and_timeline_page_without_gaps_or_repeats(site):
    async with perdure.Worker(site.client, "shop", SHOP):
        await (await site.client.start(order, 12, id="o", queue="shop")).result()

    async def pages(operation, part, **options):
        found, token = [], None
        while token or not found:
            page = await site.remote(operation, "o", next_page_token=token, **options)
            found.append(getattr(page, part))
            token = page.next_page_token
        return [each for page in found for each in page]

    whole = await pages(read_history, "events", page_size=1000)
    assert [event.event_id for event in whole] == list(range(1, len(whole) + 1))
    assert (whole[0].event_type, whole[0].payload["input"]) == ("WorkflowStarted", [12])
    assert await pages(read_history, "events", page_size=25) == whole
    assert await pages(read_history, "events", page_size=25, order="desc") == whole[::-1]

    steps = await pages(read_timeline, "steps", page_size=1000)
    assert [step.output for step in steps if step.name == "pack"] == list(range(12))
    [child] = [step for step in steps if step.kind == "child"]
    assert (await site.remote(describe_run, child.child.workflow_id)).parent.workflow_id == "o"
    assert [step.status for step in steps if step.kind == "timer"] == ["fired"]
    assert (
        sorted(await pages(read_timeline, "steps", page_size=11), key=lambda s: s.event_id) == steps
    )


async def test_an_archived_run_stays_so_when_projections_are_rebuilt(site):
    for name in "ab":
        await site.local(start_run, "basket", "shop", name)
        await site.local(terminate_run, name)
    await site.local(archive_run, "a")
    for table in ("terms", "summaries"):
        await site.engine.node.database.write(change(f"DELETE FROM {table}"))
    assert ids(await site.local(list_runs, "all")) == []
    await site.local(rebuild_projections)
    assert ids(await site.local(list_runs)) == ["b"]
    assert ids(await site.local(list_runs, "archived")) == ["a"]


def test_roles_are_those_of_the_same_call_over_grpc():
    for operation, method in {
        start_run: "StartWorkflowExecution",
        signal_run: "SignalWorkflowExecution",
        query_run: "QueryWorkflow",
        update_run: "UpdateWorkflowExecution",
        cancel_run: "RequestCancelWorkflowExecution",
        terminate_run: "TerminateWorkflowExecution",
        reset_run: "ResetWorkflowExecution",
        archive_run: "DeleteWorkflowExecution",
        describe_run: "DescribeWorkflowExecution",
        read_history: "GetWorkflowExecutionHistory",
        list_runs: "ListWorkflowExecutions",
    }.items():
        assert operation.needs == LEAST_ROLE[method]


async def test_odd_input_is_refused_or_kept_exactly(site):
    async def post(path, body):
        headers = {"content-type": "application/json"}
        return await site.http.post(f"/api/workflows{path}", content=body, headers=headers)

    start = '{"workflow_type": "t", "task_queue": "q", "workflow_id": "%s", %s}'
    assert (await post("", start % ("a", f'"input": [{10**30}, "\\u0000", null]'))).is_success
    assert (await site.remote(describe_run, "a")).input == [10**30, "\0", None]
    replies = [
        await post("", start % ("b", '"search_attributes": {"PerdureArchivedAt": "2027-01-01"}'))
    ]
    assert replies[0].status_code == 400
    for depth in (100, 400, 900, 960, 5000):
        nested = "[" * depth + "]" * depth
        replies.append(await post("/a/signal/s", f'{{"input": {nested}}}'))
        replies.append(await post("", start % (depth, f'"memo": {{"m": {nested}}}')))
    assert (await site.remote(describe_run, "400")).memo["m"]["encoding"] == "json/plain"
    for tail, body in (
        ("signal/%00", '{"request_id": "\\u0000"}'),
        ("reset", '{"to": 4000000000}'),
        ("reset", '{"to": 2, "request_id": "\\u0000"}'),
        ("cancel", '{"reason": "\\u0000"}'),
        ("terminate", '{"reason": "\\u0000"}'),
        ("archive", '{"reason": "\\u0000"}'),
    ):
        replies.append(await post(f"/a/{tail}", body))
    for path in (
        *("", "/a/history", "/a/timeline", "/a/history/export?redact_fields=m", "/a/debug"),
        *("?id_prefix=%00", "?workflow_type=%00", "?parent_run_id=%00", "/%00/runs"),
        "?view=stuck&next_page_token=kgGhAA",
    ):
        replies.append(await site.http.get(f"/api/workflows{path}"))
    assert [str(reply.url) for reply in replies if reply.status_code >= 500] == []
