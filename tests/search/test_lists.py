import json
from datetime import UTC, datetime, timedelta

import msgspec

from tests.search.searching import fields, ids, upsert
from tests.workflows.commands import activity, child, complete, continue_as_new, fail, marker
from tests.workflows.wire import memo, refused


async def test_a_start_an_upsert_and_a_close_are_visible_at_once(wire, search):
    await search.add(Stage="Keyword")
    run = await wire.start(search_attributes=fields(Stage="new"))
    assert await search.find("Stage = 'new' AND ExecutionStatus = 'Running'") == [run.id]
    assert await search.find("CloseTime IS NOT NULL OR HistoryLength > 0") == []

    await wire.step(upsert(Stage="paid"), force_create_new_workflow_task=True)
    assert await search.find("Stage = 'new'") == []
    assert await search.find("Stage = 'paid'") == [run.id]

    await wire.step(upsert(Stage=None), complete())
    assert await search.find("ExecutionStatus = 'Running' OR Stage IS NOT NULL") == []
    length = len(await run.events())
    assert await search.find(f"HistoryLength = {length} AND ExecutionDuration < '1h'") == [run.id]


async def test_a_listed_run_is_shown_as_it_is_described(wire, search):
    await search.add(Stage="Keyword")
    small = await wire.begin(marker(), search_attributes=fields(Stage="new"), memo=memo(a=1))
    large = await wire.begin(fail(), memo=memo(a="x" * 10_000))
    assert list((await search.page()).executions) == [await large.info(), await small.info()]


async def test_a_time_read_back_by_an_sdk_finds_its_run(wire, search):
    run = await wire.begin(complete())
    info = await run.info()
    for name, time in (("StartTime", info.start_time), ("CloseTime", info.close_time)):
        for shown in (time.ToDatetime(UTC).isoformat(), time.ToJsonString()):
            assert await search.find(f"{name} = '{shown}'") == [run.id]
            assert await search.find(f"{name} > '{shown}' OR {name} < '{shown}'") == []


async def test_runs_are_found_by_their_lineage(wire, search):
    elsewhere = wire.other_queue()
    root = await wire.begin(child(elsewhere.run("child")), workflow_id="root")
    await elsewhere.step(child(wire.run("grandchild")))
    await wire.run("child").wait("ChildWorkflowExecutionStarted")
    assert await search.find("ParentWorkflowId = 'root'") == ["child"]
    assert await search.find(f"ParentRunId = '{root.run_id}'") == ["child"]
    assert await search.find("ParentWorkflowId IS NULL") == ["root"]
    for query in ("RootWorkflowId = 'root'", f"RootRunId = '{root.run_id}'"):
        assert await search.find(query) == ["grandchild", "child", "root"]


async def test_each_run_of_a_chain_is_listed_with_its_own_attributes(wire, search):
    await search.add(Round="Int")
    await wire.begin(
        continue_as_new(search_attributes=fields(Round=2)), search_attributes=fields(Round=1)
    )
    for query in (
        "Round = 1 AND ExecutionStatus = 'ContinuedAsNew'",
        "Round = 2 AND CloseTime IS NULL",
    ):
        assert len(await search.find(query)) == 1


async def test_a_run_is_found_while_an_activity_of_it_is_paused(wire, search):
    run = await wire.begin(activity(wire))
    await wire.call("PauseActivity", execution=run.execution, id="a")
    assert await search.find("TemporalPauseInfo = 'property:activityType=Charge'") == [run.id]
    await wire.call("UnpauseActivity", execution=run.execution, id="a")
    assert await search.find("TemporalPauseInfo IS NOT NULL") == []


async def test_a_deleted_run_is_no_longer_found(wire, search):
    await search.add(Stage="Keyword")
    kept, run = [await wire.start(search_attributes=fields(Stage="new")) for _ in range(2)]
    await wire.call("DeleteWorkflowExecution", workflow_execution=run.execution)
    assert await search.find() == await search.find("Stage = 'new'") == [kept.id]


async def test_marks_that_mean_something_in_sql_are_plain_text(wire, search):
    await search.add(Code="Keyword", Codes="KeywordList")
    texts = ["a?", "a:b", "a'b", "a%", "a_", "ab", "AB", "a$1", 'a"', "a\\", "a' OR '1'='1"]
    for text in texts:
        await wire.start(workflow_id=text, search_attributes=fields(Code=text, Codes=[text, "z"]))
    for text in texts:
        quoted = json.dumps(text)
        for query in (f"WorkflowId = {quoted}", f"Code = {quoted}", f"Codes IN ({quoted})"):
            assert await search.find(query) == [text]
    assert await search.find("WorkflowId STARTS_WITH 'a%' OR Code STARTS_WITH 'a_'") == ["a_", "a%"]
    assert await search.find("Code = 'a''b'") == ["a'b"]


async def test_text_is_found_by_its_words_whatever_their_case_and_accents(wire, search):
    await search.add(Note="Text")
    notes = {"a": "Žluťoučký KŮŇ, order-17", "b": "Straße\0order 18", "c": "..."}
    for name, note in notes.items():
        await wire.start(workflow_id=name, search_attributes=fields(Note=note))
    assert await search.find("Note = 'zlutoucky'") == await search.find("Note = 'kůň'") == ["a"]
    assert await search.find("Note = 'STRASSE kun'") == ["b", "a"]
    assert await search.find("Note = 'order-17'") == ["a"]
    assert await search.find("Note = 'ord'") == await search.find("Note IS NULL") == []
    assert await search.find("Note != 'order'") == ["c"]


async def test_paging_shows_each_run_once_while_runs_start_and_close(wire, search):
    runs = [await wire.start() for _ in range(6)]
    listed, token = [], b""
    for turn in range(3):
        page = await search.page(page_size=2, next_page_token=token)
        listed, token = listed + ids(page), page.next_page_token
        await runs[turn].terminate()
        await runs[-1 - turn].terminate()
        await wire.start()
    assert (listed, token) == ([run.id for run in reversed(runs)], b"")


async def test_large_memos_make_for_shorter_pages(wire, search):
    runs = [await wire.start(memo=memo(a="x" * 900_000)) for _ in range(3)]
    first = await search.page()
    second = await search.page(next_page_token=first.next_page_token)
    assert [ids(first), ids(second)] == [[runs[2].id, runs[1].id], [runs[0].id]]


async def test_a_token_that_was_not_issued_for_the_list_is_refused(wire, search):
    await wire.start()
    await wire.start()
    token = (await search.page(page_size=1)).next_page_token
    with refused("INVALID_ARGUMENT", "another ORDER BY"):
        await search.page("ORDER BY WorkflowId", next_page_token=token)
    order, (time, run_id) = msgspec.msgpack.decode(token)
    wrong = [[], [time], [run_id, time], [None, run_id], [2**63, run_id], [time, "\0"], [[], {}]]
    for bad in (b"\xc1", token[:-1], *(msgspec.msgpack.encode([order, keys]) for keys in wrong)):
        with refused("INVALID_ARGUMENT", "next_page_token"):
            await search.page(next_page_token=bad)


async def test_counts_are_grouped_largest_first(wire, search):
    await search.add(Region="Keyword")
    await wire.begin(complete(), search_attributes=fields(Region="eu"))
    for region in ("eu", "eu", None):
        await wire.start(search_attributes=fields(Region=region))
    reply = await search.count("GROUP BY ExecutionStatus, Region")
    assert reply.count == 4
    assert [([v.data for v in group.group_values], group.count) for group in reply.groups] == [
        ([b'"Running"', b'"eu"'], 2),
        ([b'"Running"', b""], 1),
        ([b'"Completed"', b'"eu"'], 1),
    ]
    with refused("INVALID_ARGUMENT", "does not take GROUP BY"):
        await search.page("GROUP BY ExecutionStatus")


async def test_the_largest_filter_allowed_is_served(wire, search):
    await search.add(Code="Keyword")
    run = await wire.start(workflow_id="7", search_attributes=fields(Code="7"))
    many = ",".join(f"'{number}'" for number in range(1999))
    wide = " OR ".join(f"Code != '{number}'" for number in range(199))
    deep = "Code = 'x' OR (Code = '7' AND (" * 15 + "Code = '7'" + "))" * 15
    for query in (f"Code IN ({many})", f"WorkflowId IN ({many})", wide, deep):
        assert await search.find(f"WorkflowType = 'Order' AND ({query})") == [run.id]


async def test_the_older_calls_list_open_and_closed_runs(wire, search):
    async def listed(which, **more):
        return ids(await wire.call(f"List{which}WorkflowExecutions", **more))

    closes_last = await wire.begin(marker(), workflow_id="closes last")
    await wire.begin(complete(), workflow_id="completed")
    between = datetime.now(UTC)
    await wire.start(workflow_id="open", workflow_type={"name": "Refund"})
    await closes_last.terminate()

    assert await listed("Open") == await listed("Open", type_filter={"name": "Refund"}) == ["open"]
    assert await listed("Open", start_time_filter={"latest_time": between}) == []
    assert await listed("Closed") == ["closes last", "completed"]
    assert await listed("Closed", start_time_filter={"earliest_time": between}) == ["closes last"]
    assert await listed("Closed", execution_filter={"workflow_id": "completed"}) == ["completed"]
    status = {"status": "WORKFLOW_EXECUTION_STATUS_TERMINATED"}
    assert await listed("Closed", status_filter=status) == ["closes last"]
    assert ids(await wire.call("ScanWorkflowExecutions")) == await search.find()
    backwards = {"earliest_time": between, "latest_time": between - timedelta(seconds=1)}
    with refused("INVALID_ARGUMENT", "earliest_time is after"):
        await listed("Open", start_time_filter=backwards)


async def test_the_older_lists_refuse_a_time_that_cannot_be(wire):
    with refused("INVALID_ARGUMENT", "latest_time is not a valid timestamp"):
        period = {"latest_time": {"seconds": 2**63 - 1}}
        await wire.call("ListOpenWorkflowExecutions", start_time_filter=period)
