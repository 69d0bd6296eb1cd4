"""What events make of cases, persons and entries, as a look-up tells it."""

import msgspec

from perdure.isir.builtin import feed
from tests.isir.messages import CASE, entry, event, note, person, strike_off, tags

ICO, BIRTH_NUMBER = "00012343", "855229/0009"
OTHER = "INS 2/2025"


async def numbers(copy, typed):
    return [case.number for case in (await copy.lookup(typed)).cases]


async def test_a_case_is_found_by_each_of_its_identifiers(stored_copy):
    await stored_copy.sync(
        person(nazevOsoby="Vzorová", jmeno="Eva", ic="12343", rc=BIRTH_NUMBER), entry()
    )
    for typed in ("12 343", "8552290009", "ins 1/24"):
        case = await stored_copy.case(typed)
        assert (case.number, case.state, case.persons[0].name) == (
            CASE,
            "NEVYRIZENA",
            "Eva Vzorová",
        )


async def test_no_answer_holds_a_birth_number_or_a_person_s_id(copy):
    await copy.sync(person("VZOROVÁ EVA290285 1", nazevOsoby="Vzorová", rc=BIRTH_NUMBER))
    for typed in (BIRTH_NUMBER, "855229/0010"):
        told = msgspec.json.encode(await copy.lookup(typed, full=True)).decode()
        assert "855229" not in told and "290285" not in told


async def test_only_a_debtor_matches(copy):
    roles = ("VĚŘITEL", "VĚŘIT-NAVR", "SPRÁVCE")
    await copy.sync(*(person(role=role, ic=ICO) for role in roles))
    assert await numbers(copy, ICO) == []
    assert {each.role for each in (await copy.case(CASE)).persons} == set(roles)


async def test_a_later_event_keeps_what_it_omits_and_corrects_what_it_gives(copy):
    await copy.sync(person(nazevOsoby="Vzor", ic="99999990", rc=BIRTH_NUMBER))
    await copy.sync(person(ic=ICO), person(case=OTHER))
    assert await numbers(copy, ICO) == await numbers(copy, BIRTH_NUMBER) == [OTHER, CASE]
    assert await numbers(copy, "99999990") == []
    assert (await copy.case(OTHER)).persons[0].name == "Vzor"


async def test_the_same_id_at_another_court_is_another_person(copy):
    await copy.sync(person("NOVÁK 1", ic=ICO), person("NOVÁK 1", OTHER, court="KSJINY", ic="19"))
    assert (await numbers(copy, ICO), await numbers(copy, "19")) == ([CASE], [OTHER])


async def test_a_person_is_removed_from_one_case(copy):
    removal = person(datumOsobaVeVeciZrusena="2024-03-01T00:00:00.000+01:00")
    await copy.sync(person(ic=ICO), person(case=OTHER), removal)
    assert await numbers(copy, ICO) == [OTHER]
    assert (await copy.case(CASE)).persons == []


async def test_an_address_is_completed_and_ended(copy):
    await copy.sync(
        person(adresa=tags(idAdresy=1, mesto="Aš")),
        person(adresa=tags(idAdresy=2, mesto="Brno")),
        person(adresa=tags(idAdresy=2, ulice="Smyšlená")),
        person(adresa=tags(idAdresy=1, datumPobytDo="2024-01-03+01:00")),
    )
    [address] = (await copy.case(CASE)).persons[0].addresses
    assert (address.town, address.street) == ("Brno", "Smyšlená")


async def test_states_follow_the_ids_though_time_goes_back(copy):
    await copy.sync(
        entry(state="NEVYRIZENA", at="2024-10-27T02:50:00+02:00"),
        entry(state="KONKURS", at="2024-10-27T02:10:00+01:00"),
        entry(state=None),
        event(372, note(vec=tags(druhStavRizeni="KONKURS"))),
        event(372, note(vec=tags(druhStavRizeni="PRAVOMOCNA")), at="2023-01-01T00:00:00+01:00"),
    )
    case = await copy.case(CASE)
    assert [each.state for each in case.states] == ["NEVYRIZENA", "KONKURS", "PRAVOMOCNA"]
    assert (case.state, case.ended) == ("PRAVOMOCNA", True)


async def test_an_entry_that_is_sent_again_is_still_one(copy):
    side = {"priznakAnVedlejsiDokument": "T"}
    await copy.sync(entry(76, document=1, about="Usnesení\xa0o úpadku"), entry(63, ("P10", 1)))
    await copy.sync(
        entry(105, says={"priznakAnVedlejsiUdalost": "T"}),
        entry(76, says={"datumPravniMoci": "2024-03-20+01:00"}),
        entry(76, document=2, says=side),
        entry(76, document=2, says=side, about="Usnesení\xa0o úpadku"),
        entry(63, ("P2", 1)),
    )
    entries = (await copy.case(CASE)).entries
    assert [each.section for each in entries] == ["A", "P2", "P10"]
    acts = [(act.type, act.description, act.final_on) for act in entries[0].acts]
    assert acts == [("76", "Usnesení o úpadku", "2024-03-20"), ("105", "Událost", None)]
    assert [(each.id, each.side) for each in entries[0].documents] == [(1, False), (2, True)]


async def test_a_cancelled_entry_and_a_cancelled_case_say_so(copy):
    await copy.sync(
        entry(document=1),
        entry(says={"datumUdalostZrusena": "2024-03-01T10:00:00.000+01:00"}),
        event(3, note(vec=tags(datumVecZrusena="2024-03-02+01:00"))),
        entry(place=("A", 2)),
    )
    case = await copy.case(CASE)
    assert (case.ended, case.cancelled_on) == (True, "2024-03-02")
    assert (case.entries[0].acts[0].cancelled_on, case.entries[0].documents) == ("2024-03-01", [])


async def test_a_system_event_is_kept_but_not_read(copy):
    status = await copy.sync(event(371, "Plánovaná odstávka", "INS -1/-1"), event(3, None))
    assert (status.events, status.problems) == (2, [])


async def test_a_strike_off_outlasts_later_events_and_a_replay(stored_copy):
    copy = stored_copy
    debtor = person(nazevOsoby="Vzor", ic=ICO, rc=BIRTH_NUMBER)
    await copy.sync(debtor, entry())
    assert await numbers(copy, ICO) == [CASE]
    status = await copy.sync(strike_off(), debtor, entry(place=("B", 100), state="OBZIVLA"))
    assert status.events == 5

    for _ in range(2):
        for typed in (ICO, BIRTH_NUMBER, CASE):
            assert (await copy.lookup(typed, full=True)).answer == "not_found"
        assert await copy.lookup(BIRTH_NUMBER) == await copy.lookup("855229/0008")
        await feed.replay(copy.site.client)


async def test_either_sign_of_a_strike_off_will_do_even_before_the_debtor_is_known(copy):
    dated = entry(case=OTHER, says={"datumVyskrtnuti": "2024-02-28+01:00"})
    await copy.sync(entry(636), dated, person(ic=ICO), person(case=OTHER))
    assert await numbers(copy, ICO) == []


async def test_a_strike_off_does_not_hide_the_debtor_s_other_insolvency(copy):
    """A duplicate that was entered by mistake is struck off while the true case goes on."""
    await copy.sync(person(ic=ICO), person(case=OTHER), strike_off())
    assert await numbers(copy, ICO) == [OTHER]


async def test_an_address_that_only_a_struck_off_case_told_stays_out(copy):
    async def towns():
        return [each.town for each in (await copy.case(OTHER)).persons[0].addresses]

    await copy.sync(
        person(adresa=tags(idAdresy=1, mesto="Aš")),
        person(case=OTHER, adresa=tags(idAdresy=2, mesto="Brno")),
    )
    assert await towns() == ["Aš", "Brno"]
    await copy.sync(strike_off(), person(adresa=tags(idAdresy=3, mesto="Cheb")))
    assert await towns() == ["Brno"]
