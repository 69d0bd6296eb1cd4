"""From an event's document to a statement or a review item, on the engine."""

import asyncio
from datetime import date, timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution

from perdure import Retry, feeds
from perdure.api.errors import InvalidArgument, NotFound
from perdure.feeds import routes
from perdure.isir import documents, service, statements, sync
from perdure.isir.documents import DocumentsFailing
from perdure.testing import replay
from tests.harness import eventually
from tests.isir.messages import CASE, entry, strike_off
from tests.isir.register import Answer
from tests.isir.statements.forms import MICRO, Style, as_pdf, books, lay_out, rows_czk

WANTED = sync.Wanted()
SHEET, DOUBTFUL, LETTER = b"%PDF-sheet", b"%PDF-doubtful", b"%PDF-letter"
READINGS = {
    SHEET: statements.Accepted(
        page=1, date=date(2023, 12, 31), unit_czk=1000, total_assets_czk=5000, rows_czk={}
    ),
    DOUBTFUL: statements.Review(
        reason="unbalanced",
        detail="The totals differ.",
        page=2,
        rows_as_read={"total_assets": 17, "total_equity_and_liabilities": 71},
    ),
    LETTER: statements.NotABalanceSheet(pages=1),
}


@pytest.fixture
def reader(monkeypatch):
    """The real one costs a process for each call, and has tests of its own."""
    monkeypatch.setattr(statements, "read_statement", READINGS.__getitem__)
    monkeypatch.setattr(statements, "render_page", lambda pdf, page: b"\x89PNG%d" % page)


async def file(copy, *contents):
    first = len(copy.register.documents) + 1
    numbered = dict(enumerate(contents, first))
    copy.register.documents |= numbered
    filed = [entry(23, ("B", number), document=number) for number in numbered]
    return await copy.sync(*filed, documents=WANTED)


async def statuses(copy):
    return [each.status for entry in (await copy.case(CASE)).entries for each in entry.documents]


async def items(copy):
    return (await copy.site.remote(routes.list_review_items, "isir")).items


async def test_a_real_pdf_becomes_a_stored_statement(copy):
    style, sides = Style(form=MICRO), books(MICRO, 4)
    pdf = as_pdf(lay_out(sides, style))
    await file(copy, pdf)
    case = await copy.case(CASE)
    assert case.statements[0].total_assets_czk == rows_czk(sides, style)["total_assets"]
    digest = case.entries[0].documents[0].digest
    assert (await copy.site.remote(routes.get_feed_document, "isir", digest)).content == pdf


async def test_each_reading_has_its_outcome_and_a_strike_off_hides_them_all(stored_copy, reader):
    copy, ask = stored_copy, stored_copy.site.remote
    with pytest.raises(DocumentsFailing, match=r"document 4 failed.*HTTP 404"):
        await file(copy, SHEET, DOUBTFUL, LETTER, Answer(status=404))
    status = await ask(routes.feed_status, "isir")
    assert await statuses(copy) == ["accepted", "review", "no_balance_sheet", "review"]
    assert [budget.used for budget in status.budgets] == [2 + 4, 2 + 4]
    case = await copy.case(CASE)
    assert [(each.document_id, each.total_assets_czk) for each in case.statements] == [(1, 5000)]
    doubtful, missing = sorted(await items(copy), key=lambda item: item.subject)
    assert (missing.document, "HTTP 404" in missing.reason) == (None, True)
    stored = [doubtful.document, doubtful.image, case.entries[0].documents[0].digest]
    contents = [(await ask(routes.get_feed_document, "isir", each)).content for each in stored]
    assert contents == [DOUBTFUL, b"\x89PNG2", SHEET]

    await copy.sync(strike_off())
    await file(copy, DOUBTFUL + b" again")
    assert (await items(copy), (await copy.lookup(CASE)).cases) == ([], [])
    assert sorted(copy.register.downloads) == [1, 2, 3, 4]
    for digest in stored:
        with pytest.raises(NotFound):
            await ask(routes.get_feed_document, "isir", digest)
    execution = WorkflowExecution(workflow_id="isir/document/2")
    history = str(list(await copy.site.client.connection.read_history(execution)))
    assert "event_id" in history
    assert [secret for secret in (CASE, "total_assets", "differ") if secret in history] == []


async def test_a_file_that_a_struck_off_case_holds_too_fails_no_sync(copy, reader):
    await file(copy, SHEET)
    copy.register.documents[2] = SHEET
    await copy.sync(strike_off(), entry(case="INS 2/2024", document=2), documents=WANTED)
    [item] = await items(copy)
    assert (item.subject, item.document) == ("INS 2/2024, document 2", None)


async def test_documents_that_are_gone_do_not_hold_up_the_rest(copy, reader):
    async with asyncio.timeout(29):  # The breaker would wait 30 s.
        with pytest.raises(DocumentsFailing, match="HTTP 404"):
            await file(copy, *[Answer(status=404)] * 6, LETTER)
    assert await statuses(copy) == ["review"] * 6 + ["no_balance_sheet"]


async def test_http_404_is_no_verdict_on_a_document(copy, reader):
    """The first comes back, the second never does, and the third turns out to be struck off."""
    copy.register.publish(entry(case="INS 2/2024", document=3))
    with pytest.raises(DocumentsFailing, match="HTTP 404"):
        await file(copy, *[Answer(status=404)] * 2)
    await copy.sync(strike_off("INS 2/2024"), documents=WANTED)  # Nothing fails in this one.
    copy.register.documents[1] = SHEET

    async with service.Service(copy.register.url) as register:
        for pause in documents.ASK_AGAIN_AFTER:
            asked = copy.register.downloads.count(2)
            async with documents.working(copy.site.client, register) as clerk:
                copy.skip(int(pause.total_seconds()) + 1)
                await eventually(lambda asked=asked: copy.register.downloads.count(2) > asked)
                with pytest.raises(DocumentsFailing, match="document 2 failed"):
                    await clerk.finish()
    assert [run async for run in copy.site.client.list("ExecutionStatus = 'Running'")] == []
    assert sorted(copy.register.downloads) == [1, 1, 2, 2, 2, 2, 3]
    assert await statuses(copy) == ["accepted", "review"]
    assert [item.subject for item in await items(copy)] == [f"{CASE}, document 2"]


async def test_a_run_that_ended_at_its_first_404_still_replays(copy, reader, monkeypatch):
    with monkeypatch.context() as as_in_0_1:
        as_in_0_1.setattr(documents, "ASK_AGAIN_AFTER", ())
        with pytest.raises(DocumentsFailing):
            await file(copy, Answer(status=404))
    history = await copy.site.client.handle("isir/document/1").history()
    assert "COMPLETED" in history
    replay(history, [documents.isir_document])


async def test_a_doubtful_statement_is_stored_only_once_a_person_has_made_it_balance(copy, reader):
    await file(copy, DOUBTFUL)
    [item] = await items(copy)

    async def approve(**figures):
        await copy.site.remote(routes.decide_review_item, "isir", item.id, "approve", figures)

    given = {"date": "31. 12. 2023", "unit_czk": "1 000"}
    mistakes = [{"unit_czk": "tis."}, {"date": "loni"}, {"date": "1/2/2023"}, {"date": "30.2.2023"}]
    balanced = [given | {"total_assets": 71} | mistake for mistake in mistakes]
    for wrong in (given, {"total_assets": 71}, *balanced):
        with pytest.raises(InvalidArgument):
            await approve(**wrong)
    assert (await copy.case(CASE)).statements == []
    await approve(**given, total_assets="71")
    [approved] = (await copy.case(CASE)).statements
    assert (approved.total_assets_czk, approved.approved_by) == (71_000, "anonymous")
    assert (approved.date, approved.owner) == ("2023-12-31", "unverified")
    assert await statuses(copy) == ["approved"]


async def test_a_document_is_fetched_once_and_only_if_wanted(copy, reader):
    copy.register.documents = dict.fromkeys(range(1, 5), LETTER)
    await copy.sync(entry(5, document=1), entry(5, document=1), entry(185, ("A", 2), document=2))
    assert copy.register.downloads == []
    await copy.sync(documents=WANTED)
    old = entry(185, ("A", 4), document=4, at="2023-12-31T23:59:00+01:00")
    later = [entry(5, document=1), entry(185, ("A", 3), document=3), old]
    await copy.sync(*later, documents=sync.Wanted(None, date(2024, 1, 1)))
    assert copy.register.downloads == [1, 3]
    assert await statuses(copy) == ["no_balance_sheet", "not_fetched"] * 2


async def test_a_cancelled_entry_takes_its_statement_along(copy, reader):
    await file(copy, SHEET)
    await copy.sync(entry(23, ("B", 1), says={"datumUdalostZrusena": "2024-03-01+01:00"}))
    assert [case.statements for case in (await copy.lookup(CASE)).cases] == [[]]


def try_twice(monkeypatch, activity):
    retry = Retry(attempts=2, delay=timedelta(minutes=5), max_delay=timedelta(minutes=5))
    monkeypatch.setattr(documents, activity.name, activity.options(retry=retry))


async def test_a_failed_download_is_an_error_and_a_later_sync_goes_on(copy, reader, monkeypatch):
    try_twice(monkeypatch, documents.fetch_document)
    with pytest.raises(DocumentsFailing, match="other than a PDF"):
        await file(copy, b"<html>Odstavka</html>")
    assert (await statuses(copy), await items(copy)) == (["not_fetched"], [])
    with pytest.raises(DocumentsFailing, match="waits for a later attempt"):
        await copy.sync(documents=WANTED)
    copy.register.documents[1] = SHEET
    copy.skip(400)
    await copy.sync(documents=WANTED)
    assert (await statuses(copy), copy.register.downloads) == (["accepted"], [1, 1])


async def test_missing_ocr_is_an_error_and_in_the_end_a_review_item(copy, monkeypatch):
    def fail(pdf):
        raise statements.ReaderFailed("Tesseract is missing.")

    monkeypatch.setattr(statements, "read_statement", fail)
    try_twice(monkeypatch, documents.read_document)
    with pytest.raises(DocumentsFailing, match="Tesseract is missing"):
        await file(copy, SHEET)
    assert await statuses(copy) == ["unread"]

    copy.skip(400)
    with pytest.raises(DocumentsFailing, match="Tesseract is missing"):
        await copy.sync(documents=WANTED)
    await copy.sync(documents=WANTED)
    [item] = await items(copy)
    assert item.document and item.reason == "It could not be read: Tesseract is missing."
    assert copy.register.downloads == [1]


async def test_what_could_not_be_fetched_is_tried_when_its_entry_comes_again(
    copy, reader, monkeypatch
):
    monkeypatch.setattr(service, "MOST_DOCUMENT_BYTES", 20)
    await file(copy, SHEET * 3)
    [item] = await items(copy)
    assert "limit of 20 bytes" in item.reason
    copy.register.documents[1] = SHEET
    await copy.sync(entry(23, ("B", 1), document=1), documents=WANTED)
    assert (await statuses(copy), await items(copy)) == (["accepted"], [])


async def test_documents_wait_for_the_day_s_budget_and_events_do_not(copy, reader, monkeypatch):
    monkeypatch.setattr(sync, "LIMITS", [feeds.Limit(10, timedelta(days=1))])
    copy.register.documents = dict.fromkeys(range(1, 11), LETTER)
    await copy.sync(*(entry(23, ("B", n), document=n) for n in copy.register.documents))
    options = sync.Options(copy.register.url)
    _, left_over = await sync.once(copy.site.client, options)
    assert left_over == 10 - len(copy.register.downloads) >= 3
    assert len(copy.register.cursors) + len(copy.register.downloads) <= 10
    copy.skip(86_402)
    assert (await sync.once(copy.site.client, options))[1] == 0
    assert sorted(copy.register.downloads) == list(range(1, 11))
