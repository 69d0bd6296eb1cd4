"""Found, not found and unknown never look alike."""

import logging

import pytest

from perdure import feeds
from perdure.core.credentials import Role
from perdure.engine import credentials
from perdure.isir import sync
from perdure.store import audit
from tests.harness import eventually
from tests.isir.messages import CASE, entry, event, person, strike_off
from tests.isir.register import MISBEHAVIOURS

DEBTOR, STRANGER = "00012343", "00000019"


async def post(copy, typed, **headers):
    return await copy.site.http.post(
        "/api/isir/lookup", json={"identifier": typed}, headers=headers
    )


async def assert_unknown(copy, doubt):
    response = await post(copy, STRANGER)
    said = response.json()
    assert (response.status_code, said["answer"], said["cases"]) == (503, "unknown", None)
    assert doubt in said["doubts"] and "not found" not in said["message"].lower()


async def test_not_found_says_as_of_what(copy):
    status = await copy.sync(person(ic=DEBTOR))
    assert (await post(copy, DEBTOR)).status_code == 200
    assert (await post(copy, STRANGER)).status_code == 404
    missing = await copy.lookup(STRANGER)
    assert (missing.answer, missing.cases, missing.warning) == ("not_found", [], None)
    assert (missing.as_of_event, missing.as_of) == (status.checkpoint, status.caught_up_at)
    assert f"as of event {status.checkpoint}, {missing.as_of:%Y-%m-%d %H:%M}" in missing.message


async def test_a_wrong_check_digit_is_pointed_out(copy):
    await copy.sync(person(ic=DEBTOR))
    assert "typing error" in (await copy.lookup("00012344")).warning


async def test_unknown_before_any_sync(copy):
    await assert_unknown(copy, "not_built")


async def test_unknown_in_a_partial_replica(copy):
    await copy.sync(person("A", "INS 9/2020", ic=STRANGER), person(ic=DEBTOR), after=7)
    await assert_unknown(copy, "partial")
    found = await copy.lookup(DEBTOR)
    assert (found.answer, found.doubts) == ("found", ["partial"])
    assert "There may be more" in found.message


async def test_unknown_from_the_moment_that_an_empty_replica_is_begun_anew(copy):
    await copy.sync(person(ic=STRANGER), after=7)
    async with sync.declare(sync.Options("")).poller(copy.site.client, after=sync.BEGINNING):
        await assert_unknown(copy, "never_caught_up")


async def test_unknown_while_too_far_behind(copy):
    await copy.sync(entry())
    copy.skip(3601)
    await assert_unknown(copy, "behind")
    await copy.sync()
    assert (await copy.lookup(STRANGER)).answer == "not_found"


async def test_an_error_code_is_not_the_end_of_the_feed(stored_copy):
    copy, register = stored_copy, stored_copy.register
    register.publish(entry())
    register.next.extend([register.events_after(-1), MISBEHAVIOURS["WS2"][0]])
    with pytest.raises(feeds.SourceError, match="WS2"):
        await copy.sync(person(ic=STRANGER))
    await assert_unknown(copy, "never_caught_up")
    await copy.sync()
    assert (await copy.lookup(STRANGER)).answer == "found"
    assert register.cursors[1:] == [-1, 7, 7, 14]


async def test_a_stopped_projector_makes_it_unknown_and_delays_no_strike_off(copy):
    await copy.sync(person(ic=DEBTOR))
    with pytest.raises(feeds.Stopped, match=r"at event 14.*not well-formed"):
        await copy.sync(event(1, "<udalost"), strike_off())
    await assert_unknown(copy, "stopped")
    assert [(await copy.lookup(each)).answer for each in (DEBTOR, CASE)] == ["unknown"] * 2


async def test_bad_input_is_no_answer(copy):
    await copy.sync(entry())
    for typed in ("Novák", "1010009", "1" * 101, 12343):
        response = await post(copy, typed)
        assert response.status_code == 400 and "answer" not in response.json()


async def test_it_takes_a_token_and_keeps_no_birth_number(copy, caplog):
    caplog.set_level(logging.DEBUG)
    await copy.sync(person(rc="855229/0009"))
    database = copy.site.engine.node.database
    _, token = await credentials.create(database, "teller", Role.READER, ["default"])

    async def status(token):
        return (await post(copy, "855229/0009", authorization=f"Bearer {token}")).status_code

    async def is_locked():
        return await status("guess") == 401

    await eventually(is_locked)
    assert await status(token) == 200
    kept = [*map(vars, caplog.records), *await database.search(audit.newest(100))]
    assert "teller" in repr(kept) and "855229" not in repr(kept)
