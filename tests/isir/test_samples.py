"""The recorded replies, checked against a naive reading of their text."""

import html
import re
from collections import defaultdict

import pytest

from tests.isir.register import Answer


def field(tag, text):
    found = re.search(f"<{tag}>(.*?)</{tag}>", text, re.S)
    return found and html.unescape(found[1])


@pytest.fixture
def replies(shared):
    return {path.stem: path.read_bytes() for path in sorted((shared / "responses").glob("*.xml"))}


async def test_every_sample_is_copied_and_projected(copy, replies):
    """Their IDs overlap, so later files also fill gaps that earlier ones left."""
    empty = replies.pop("empty")
    copy.register.next.extend(map(Answer, [*replies.values(), empty]))
    status = await copy.sync()
    by_case = defaultdict(list)
    for reply in replies.values():
        for event in re.findall("<data>(.*?)</data>", html.unescape(reply.decode()), re.S):
            by_case[field("spisovaZnacka", event)].append(event)
    assert (status.events, status.checkpoint, status.problems) == (570, 81530365, [])

    del by_case["INS -1/-1"]
    struck_off = set()
    for number, events in by_case.items():
        text = "".join(events)
        debtors = [each for each in events if field("druhRoleVRizeni", each) == "DLUŽNÍK"]
        known = [field(tag, "".join(reversed(debtors))) for tag in ("ic", "rc")]
        answers = [await copy.lookup(each, full=True) for each in (number, *known) if each]
        if "<typUdalosti>636<" in text:
            struck_off.add(number)
            assert {each.answer for each in answers} == {"not_found"}
            continue
        [case] = answers[0].cases
        assert all(each.cases == [case] for each in answers)
        assert case.state == [None, *re.findall("<druhStavRizeni>(.*?)<", text)][-1]
        places = {(field("oddil", each), field("cisloVOddilu", each)) for each in events}
        assert sorted((each.section, str(each.number)) for each in case.entries) == sorted(
            places - {(None, None)}
        )
        documents = sorted(each.id for entry in case.entries for each in entry.documents)
        assert documents == sorted(set(map(int, re.findall(r"idDokument=(\d+)", text))))
        roles = {(field("idOsoby", each), field("druhRoleVRizeni", each)): each for each in events}
        kept = [role for (_, role), last in roles.items() if role and "VeVeciZrusena" not in last]
        assert sorted(each.role for each in case.persons) == sorted(kept)
    assert (len(by_case), struck_off) == (44, {"INS 97662/2013", "INS 98793/2020"})

    relief = await copy.case("INS 97735/2015")
    assert [each.state for each in relief.states] == ["NEVYRIZENA", "ODDLUŽENÍ"]
    assert "25085689" not in [each.ico for each in relief.persons]  # A creditor who was replaced.
    assert (await copy.lookup("1350")).answer == "not_found"  # A bank that is only a creditor.
