import pytest

from perdure.isir.markup import Unreadable
from perdure.isir.notes import Note, read_note
from tests.isir.messages import note, tags


def test_a_date_s_offset_is_not_a_time():
    born = tags(idOsoby="A", druhRoleVRizeni="DLUŽNÍK", datumNarozeni="1977-07-12+02:00")
    read = read_note(note(osoba=born, datumPravniMoci="2017-07-12T00:00:00.000+02:00"))
    assert (read.persons[0].born_on, read.final_on) == ("1977-07-12", "2017-07-12")


def test_unknown_versions_elements_and_values_pass():
    text = note(vec=tags(druhStavRizeni="NOVÝ"), novinka=tags(a="b")).replace("1_11", "2_0")
    assert read_note(text) == Note("KSVZOR", "NOVÝ")


def test_the_declared_encoding_does_not_garble_what_is_text_already():
    text = note(vec=tags(druhStavRizeni="ODDLUŽENÍ")).replace("UTF-8", "windows-1250")
    assert read_note(f"\n {text}").state == "ODDLUŽENÍ"


def test_no_note_and_an_empty_case_say_nothing():
    assert (read_note(" "), read_note(note(vec=""))) == (Note(), Note("KSVZOR"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Novák", "not well-formed"),
        (note(osoba="<Novák>"), "not well-formed"),
        ("<udalost/>", "not an udalost"),
        (note("&a;").replace("?>", '?><!DOCTYPE x [<!ENTITY a "Novák">]>'), "document type"),
        (note(osoba=tags(nazevOsoby="Novák", druhRoleVRizeni="DLUŽNÍK")), "no ID"),
    ],
)
def test_an_unreadable_note_is_an_error_that_names_no_one(text, said):
    with pytest.raises(Unreadable, match=said) as raised:
        read_note(text)
    assert "Novák" not in str(raised.value)
