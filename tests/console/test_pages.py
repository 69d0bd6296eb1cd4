"""Pages and actions over plain HTTP, served on the engine's port and apart from it."""

import re
from urllib.parse import urljoin

import pytest
from lxml import html

from perdure.api.errors import Unavailable
from perdure.core import contracts
from perdure.core.credentials import Role
from perdure.core.time import SECOND
from perdure.operator import stats
from perdure.operator.routes import describe_run, describe_task_queue
from perdure.server import CannotListen, Exposure
from perdure.server.console.pages import workflows
from perdure.server.console.routing import HANDLERS
from perdure.store import audit
from tests.console.shop import PICTURE, open_shop
from tests.console.visitor import apart, lock, outcome
from tests.harness import free_port


async def test_every_page_reads_the_same_apart(browser, database):
    async with open_shop(database) as shop, apart(shop.address) as root:
        for url in shop.pages():
            near, far = await browser.get(url), await browser.get(url.replace(shop.url(), root))
            assert near.status_code == far.status_code < 500, url
            assert "default-src 'none'" in far.headers["content-security-policy"]
            titles = [html.fromstring(each.text).xpath("//h1|//h2") for each in (near, far)]
            assert [each.text_content() for each in titles[0]] == [
                each.text_content() for each in titles[1]
            ]
        pinned = await browser.get(f"{root}api/stats", headers={"X-Namespace": "staging"})
        assert pinned.json()["namespace"] == "default"
        await browser.open(f"{root}?namespace=staging", 403)


async def test_every_link_leads_to_a_page_and_every_action_has_a_form(browser, shop):
    await browser.submit(shop.url("queue", name="orders"), "pause_task_queue", reason="tea")
    await browser.submit(shop.url("workers"), "drain_build")
    await shop.client.schedules.create("pack", id="hourly", queue="nowhere", cron="0 0 29 2 *")
    waiting, kinds, routes = [shop.url()], set(), {"POST /waterline/drain_build"}
    while waiting:
        reply = await browser.get(url := waiting.pop())
        assert reply.status_code == 200, url
        routes.add(f"GET {reply.url.path}")
        if "html" in reply.headers["content-type"]:
            page = html.fromstring(reply.text)
            routes |= {
                f"{f.method} /waterline/{f.action.split('?')[0]}" for f in page.forms if f.action
            }
            for link in page.xpath("//a/@href[not(starts-with(., '#'))]"):
                # Lists that differ only by a filter are alike.
                kind = (
                    link if "workflows?" not in link else frozenset(re.findall(r"\w+=", link)[-1:])
                )
                if kind not in kinds:
                    kinds.add(kind)
                    waiting.append(urljoin(url, link))
    assert HANDLERS.keys() - routes == set()


async def test_empty_pages_say_what_to_do(browser, empty):
    for name, advice in {
        "": "perdure worker",
        "workflows": "perdure workflow start",
        "queues": "perdure worker",
        "workers": "perdure worker",
        "schedules": "schedules.create",
        "feeds": "feed.run",
    }.items():
        assert advice in (await browser.open(empty.url(name))).find_class("empty")[0].text_content()
    assert "All is well." in (await browser.open(empty.url())).text_content()
    await browser.open(empty.url("no/such/page"), 404)
    assert (await browser.get(empty.url("workflows/"))).url == empty.url("workflows")


async def test_commands_need_a_reason_and_are_recorded_with_it(browser, shop):
    run = shop.url("workflow", id="waiting")
    for action in ("cancel_run", "terminate_run", "reset_run", "repair_workflow"):
        assert outcome(await browser.submit(run, action, reason=" "))[0] == 400
    assert (await shop.ask(describe_run, "waiting")).status == "running"
    for action in ("repair_workflow", "reset_run", "terminate_run", "archive_run"):
        assert outcome(await browser.submit(run, action, reason=f"to test {action}"))[0] == 200
        [entry] = await shop.engine.node.database.search(audit.newest(1))
        assert (entry.target, f"to test {action}" in entry.details) == ("waiting", True)
    archived = await browser.open(shop.url("workflows", view="archived"))
    assert [each.text for each in archived.find_class("name")] == ["waiting"]
    chain = await browser.open(shop.url("runs", id="waiting"))
    assert [each.text for each in chain.xpath("//td/a")] == ["Run 2", "Run 1"]
    await browser.submit(shop.url("workflow", id="lost"), "cancel_run", reason="a typo")
    assert (await shop.ask(describe_run, "lost")).cancel_requested
    asked = await browser.submit(
        shop.url("workflow", id="declined"), "query_run?id=declined&name=heard"
    )
    assert outcome(asked) == (200, "The answer:")


async def test_actions_are_recorded_under_the_tokens_name_near_and_apart(browser, shop):
    token = await lock(shop, browser, Role.OPERATOR)
    async with apart(shop.address) as far:
        for root, page, action, target in [
            (shop.url(), "feeds", "replay_feed", "ledger"),
            (far, "queue?name=orders", "pause_task_queue", "orders"),
            (shop.url(), "schedules", "resume_schedule", "nightly"),
            (far, "workflow?id=lost", "terminate_run", "lost"),
        ]:
            browser.cookies.clear()
            await browser.submit(root, "sign-in", token=token)
            assert outcome(await browser.submit(root + page, action, reason="why not"))[0] == 200
            [entry] = await shop.engine.node.database.search(audit.newest(1))
            assert (entry.actor, entry.target, entry.outcome) == (
                "token:the operator",
                target,
                "ok",
            )
        feeds = (await browser.open(f"{far}feeds")).text_content()
        assert "A replay is waiting for the poller." in feeds


async def test_worker_is_asked_for_a_contract_that_was_not_recorded(browser, shop, monkeypatch):
    monkeypatch.setattr(contracts, "of", lambda run: None)

    async def ask_a_worker(name):
        page = await browser.open(shop.url("workflow", id=name))
        assert "approve" not in page.get_element_by_id("messages").text_content()
        [link] = page.xpath("//a[. = 'Ask a worker']/@href")
        return (await browser.open(urljoin(page.base_url, link))).get_element_by_id("messages")

    assert "discount" in (await ask_a_worker("waiting")).xpath(".//button/text()")
    assert "'ordres'" in (await ask_a_worker("lost")).find_class("note")[0].text_content()


async def test_slow_sorts_are_offered_only_for_a_narrow_list(browser, database, monkeypatch):
    monkeypatch.setattr(workflows, "SORTED_RUNS", 2)

    async def listed(**fields):
        page = await browser.open(shop.url("workflows", **fields))
        said = bool(page.xpath("//*[@id='unsorted']"))
        return [each.text for each in page.find_class("name")], len(page.xpath("//th/a")), said

    async with open_shop(database, stocked=False) as shop:
        for name in ("a1", "a2", "b"):
            await shop.client.start("order", id=name, queue="orders")
            shop.engine.node.clock.advance(SECOND)
        assert await listed() == (["b", "a2", "a1"], 1, False)
        assert await listed(sort="workflow_id") == (["b", "a2", "a1"], 1, True)
        assert await listed(sort="started_at") == (["a1", "a2", "b"], 1, False)
        assert await listed(sort="workflow_id", id="a") == (["a1", "a2"], 4, False)


async def test_node_without_a_role_says_so_and_does_not_claim_that_all_is_well(browser):
    async with open_shop(stocked=False, roles=["matching"]) as shop, apart(shop.address) as far:
        for root in (shop.url(), far):
            overview = (await browser.open(root)).text_content()
            assert "cannot tell whether runs are stuck" in overview
            assert "All is well" not in overview
            refused = await browser.open(f"{root}workflows", 503)
            assert refused.findtext(".//h1") == "This node does not serve that"
            assert "history_projection" in refused.text_content()


async def test_overview_is_not_calm_if_the_database_fails_after_the_checks(
    browser, empty, monkeypatch
):
    async def fail(*_):
        raise Unavailable("the disk is gone")

    monkeypatch.setattr(stats, "metrics_of", fail)
    verdict = (await browser.open(empty.url())).get_element_by_id("verdict")
    assert "bad" in verdict.classes
    assert "The disk is gone" in verdict.text_content()


async def test_queue_controls_take_effect(browser, shop):
    url = shop.url("queue", name="orders")
    await browser.submit(url, "set_breaker", type=" ship ", failures="2")
    await browser.submit(url, "remove_breaker?name=orders&type=charge")
    await browser.submit(shop.url("queues"), "limit_namespace?kind=activity", tasks_at_once="0")
    queue = await shop.ask(describe_task_queue, "orders")
    assert [(each.activity_type, each.threshold) for each in queue.breakers] == [("ship", 2)]
    assert queue.admission.activity_tasks.server_max_active_leases_per_namespace == 0
    for action, status in (("drain_build", "draining"), ("resume_build", "active")):
        await browser.submit(shop.url("workers"), action)
        assert (await shop.ask(describe_task_queue, "orders")).pollers[0].status == status


async def test_downloads_are_never_pages(browser, shop):
    item = await browser.open(shop.url("item", feed="ledger", item=shop.item))
    source, picture = [
        await browser.get(urljoin(item.base_url, link))
        for link in dict.fromkeys(item.xpath("//a/@href[starts-with(., 'document')]"))
    ]
    assert (picture.headers["content-type"], picture.content) == ("image/png", PICTURE)
    assert source.headers["content-type"] == "application/octet-stream"
    assert source.headers["content-disposition"].startswith("attachment")
    kept = await browser.get(shop.url("export", id="declined"))
    hidden = await browser.get(shop.url("export", id="declined", payloads="hide"))
    assert kept.json()["event_count"] == hidden.json()["event_count"] > 0
    assert kept.json()["events"][0] != hidden.json()["events"][0]


async def test_forged_action_changes_nothing(browser, shop):
    page = await browser.open(shop.url("workflow", id="waiting"))
    target = shop.url("terminate_run", id="waiting")
    [token] = set(page.xpath("//input[@name='form_token']/@value"))
    good = {"reason": "forged", "form_token": token}
    for data, headers in [
        ({"reason": "forged"}, {}),
        (good | {"form_token": "guessed-é"}, {}),
        (good | {"form_token": ""}, {"Cookie": "a=b"}),
        (good, {"Origin": "http://127.0.0.1:1"}),
        (good, {"Origin": "null"}),
    ]:
        assert (await browser.post(target, data=data, headers=headers)).status_code == 403
    assert (await browser.get(target)).status_code == 405
    assert (await shop.ask(describe_run, "waiting")).status == "running"
    assert (await browser.post(target, data=good)).status_code == 200


async def test_reader_is_offered_no_action_and_the_cookie_opens_only_pages(browser, shop):
    await browser.submit(shop.url(), "sign-in", token=await lock(shop, browser, Role.READER))
    offered = set()
    for url in shop.pages():
        reply = await browser.get(url)
        assert (reply.status_code == 403) == bool(re.search(r"/(review|item)\?", url))
        forms = html.fromstring(reply.text).forms
        offered |= {form.action.partition("?")[0] for form in forms if form.method == "POST"}
    assert offered == {"sign-out", "query_run"}
    assert (await browser.get(shop.url("api/stats"))).status_code == 401


async def test_sign_in_leads_only_to_the_console_and_the_tokens_namespace(browser, empty):
    await empty.client.namespaces.register("staging")
    token = await lock(empty, browser, Role.OPERATOR, "staging")
    for wanted in ("//elsewhere.example", "https://elsewhere.example/", "workflows?view=stuck"):
        browser.cookies.clear()
        reply = await browser.submit(
            empty.url(), "sign-in", token=f'Bearer "{token}"\n', next=wanted
        )
        assert reply.url == empty.url(namespace="staging")
    refused = await browser.open(empty.url("workflows"), 403)
    assert refused.xpath("//main//a/text()") == ["Open staging"]


async def test_console_apart_has_only_its_users_authority(browser, empty):
    public = Exposure(["console.example"])
    async with apart(empty.address, exposure=public) as root:
        assert "asks for no token" in (await browser.get(root)).text
        token = await lock(empty, browser, Role.READER)
        assert (await browser.get(f"{root}api/stats")).status_code == 401
        assert "the reader" in (await browser.submit(root, "sign-in", token=token)).text
    with pytest.raises(CannotListen, match="loopback"):
        async with apart(empty.address, api_key=token, exposure=public):
            pass
    browser.cookies.clear()
    async with apart(empty.address, api_key=token) as root:
        assert "the reader" in (await browser.get(root)).text
        assert (await browser.get(root, headers={"Host": "rebound.example"})).status_code == 403


@pytest.mark.parametrize("action", ["terminate_run", "decide_review_item"])
async def test_denied_action_is_recorded_wherever_the_console_runs(browser, empty, action):
    token = await lock(empty, browser, Role.READER)
    async with apart(empty.address) as root:
        for console in (empty.url(), root):
            page = html.fromstring((await browser.submit(console, "sign-in", token=token)).text)
            form = dict(page.forms[0].form_values()) | {"reason": "fraud", "note": "fraud"}
            about = "id=order-1&feed=bank&item=order-1&decision=approve"
            reply = await browser.post(f"{console}{action}?{about}", data=form)
            assert (reply.status_code, "needs the role operator" in reply.text) == (403, True)
    entries = await empty.engine.node.database.search(audit.newest(10, target="order-1"))
    told = [(each.action, each.outcome, "fraud" in each.details) for each in entries]
    assert told == [(action, "permission_denied", True)] * 2


async def test_console_apart_says_when_its_server_is_away(browser):
    async with apart(f"127.0.0.1:{free_port()}") as root:
        assert "cannot be reached" in (await browser.open(root, 503)).text_content()
