"""The protocol: what is sent, what is taken for an answer, and what never is."""

import json
from datetime import UTC, datetime

import pytest
from lxml import etree

from perdure.api.errors import InvalidArgument, PerdureError
from perdure.isir import markup, service, soap
from perdure.isir.service import Gone, NoAnswer, Service, TooLarge
from tests.isir.messages import entry, person, reply, strike_off, tags
from tests.isir.register import MISBEHAVIOURS, Answer, Register

PDF = b"%PDF-1.7 made up"


@pytest.fixture
async def client(register):
    async with Service(register.url) as opened:
        yield opened


async def test_the_cursor_is_exclusive_and_gaps_are_normal(register, client):
    register.publish(entry(), person(), entry(), gap=800)

    async def ids(after):
        return [each.event.id for each in await client.events_after(after)]

    assert [await ids(after) for after in (-1, 800, 2400)] == [[800, 1600, 2400], [1600, 2400], []]


async def test_no_misbehaviour_passes_for_an_answer(register, client):
    for answer, said in MISBEHAVIOURS.values():
        register.next.append(answer)
        with pytest.raises(PerdureError, match=said):
            await client.events_after(-1)
    assert len(register.cursors) == len(MISBEHAVIOURS)  # Nothing was retried or followed.


@pytest.mark.parametrize("manner", ["stall", "trickle"])
async def test_the_time_limit_is_for_the_whole_reply(register, client, monkeypatch, manner):
    monkeypatch.setattr(service, "REPLY_PATIENCE_S", 0.1)
    register.next.append(Answer(reply([(1, entry())]), manner=manner))
    with pytest.raises(NoAnswer, match=r"within 0\.1 s"):
        await client.events_after(-1)


def test_prefixes_and_layout_do_not_change_an_event():
    plain = reply([(1, entry(about="Usnesení\xa0o úpadku"))])
    other = reply([(1, entry(about="Usnesení&#160;o <!-- -->úpadku"))], prefix="typ")
    other = other.replace(b"S:", b"soap:").replace(b":S=", b":soap=").replace(b"><", b">\n <")
    assert soap.read_events(plain) == soap.read_events(other)


def test_it_does_not_matter_where_a_reply_is_cut_into_pieces(monkeypatch):
    events = [entry(about="Usnesení &amp; <![CDATA[<vyhláška>]]>", document=1), person()] * 3
    plain = reply(enumerate(events))
    whole = soap.read_events(plain)
    assert [each.event.description for each in whole[::2]] == ["Usnesení & <vyhláška>"] * 3
    for size in (1, 7, 500, 2000):
        monkeypatch.setattr(markup, "PIECE_BYTES", size)
        for spelling in (plain, plain.replace(b"</data>", b"</data>\r\n  <!-- -->")):
            assert soap.read_events(spelling) == whole


def test_a_piece_with_an_unknown_entity_does_not_begin_another_reply():
    broken = b"<error>&nbsp;".ljust(markup.PIECE_BYTES)
    with pytest.raises(markup.Unreadable, match=r"not well-formed XML \(line 1, column 14\)"):
        soap.read_events(broken + reply([(9, entry())]))


def test_a_field_that_the_schema_lacks_reaches_the_replica():
    [received] = soap.read_events(reply([(1, entry() + tags(novinka="ano"))]))
    assert json.loads(received.raw)["novinka"] == "ano"


@pytest.mark.parametrize(
    ("written", "hour"),
    [
        ("2024-01-01T12:00:00.000+01:00", 11),
        ("2024-07-01T12:00:00+02:00", 10),
        ("2024-07-01T12:00:00", 10),
    ],
)
def test_times_are_czech_times(written, hour):
    [received] = soap.read_events(reply([(1, entry(at=written))]))
    assert received.event.published == datetime(2024, int(written[5:7]), 1, hour, tzinfo=UTC)


def test_requests_and_the_test_register_follow_the_official_schema(shared):
    schema = etree.XMLSchema(file=shared / "schema" / "IsirWsPublicService.xsd")
    events = enumerate([entry(document=1), person(), strike_off()])
    for message in (soap.events_request(-1), reply(events), MISBEHAVIOURS["WS1"][0].body):
        assert schema.validate(etree.fromstring(message)[0][0]), schema.error_log


async def test_a_document_comes_from_the_configured_host_whatever_the_event_says(register, client):
    register.publish(entry(document=77))
    register.documents[77] = PDF
    [received] = await client.events_after(-1)
    assert "isir.invalid" in received.event.document_url
    assert await client.document(received.event.document_id) == PDF


async def test_a_redirect_is_not_followed(register, client):
    with Register() as elsewhere:
        elsewhere.documents[1] = PDF
        there = elsewhere.url.replace("IsirWsPublicService", "doc/Document?idDokument=1")
        register.documents[1] = Answer(status=302, headers=(("location", there),))
        with pytest.raises(NoAnswer, match="HTTP 302"):
            await client.document(1)
        assert elsewhere.downloads == []


@pytest.mark.parametrize(
    ("answer", "error", "said"),
    [
        (Answer(status=404), Gone, "404"),
        (Answer(b"<html>Odstavka</html>"), NoAnswer, "other than a PDF"),
        (Answer(PDF, manner="cut"), NoAnswer, "no whole answer"),
        (Answer(PDF * 100), TooLarge, "1,000 bytes"),
        (Answer(PDF * 100, manner="unsized"), TooLarge, "1,000 bytes"),
    ],
)
async def test_what_is_not_a_document(register, client, monkeypatch, answer, error, said):
    monkeypatch.setattr(service, "MOST_DOCUMENT_BYTES", 1000)
    register.documents[1] = answer
    with pytest.raises(error, match=said):
        await client.document(1)


async def test_the_address_of_the_wsdl_will_do(register):
    async with Service(f" {register.url}?wsdl") as client:
        assert await client.events_after(-1) == []


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1:1", "file:///x", "http://127.0.0.1:x", "http://a:b@127.0.0.1"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(InvalidArgument, match="URL"):
        Service(url)
