import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.api.errors import InvalidArgument
from perdure.isir.identifiers import Identifier, identify

TYPED = {
    ("ico", "00012343"): [
        "00012343",
        "12343",
        " 000 12 343\n",
        "000\xa012\u202f343",
        "\ufeff12343\u200b",
        "'00012343",
        "IČO: 12343",
        "ic 12 343",
        "IC\u030cO 12343",
        "CZ00012343",
        "\uff11\uff12\uff13\uff14\uff13",
    ],
    ("ico", "01010009"): ["01010009", "010 10 009"],
    ("birth_number", "8552290009"): [
        "855229/0009",
        "8552290009",
        "855229 0009",
        "85 52 29 / 0009",
        "855229\u20130009",
        "r. č. 855229/0009",
    ],
    ("birth_number", "0556150001"): ["055615/0001", "55615/0001", "556150001"],
    ("birth_number", "0001010009"): ["000101/0009", "101/0009", "RČ 1010009"],
    ("birth_number", "450101001"): ["450101/001", "450101001"],
    ("case", "INS 123/2020"): [
        "INS 123/2020",
        "ins123/2020",
        "INS\xa0123 / 2020",
        "INS 00123/2020",
        "INS 123 2020",
        "INS 123/20",
        "123/2020",
        "KSOS 25 INS 123/2020",
        "sp. zn. 25 INS 123/2020",
        "č. j. MSPH 60 INS 123/2020-P12-3",
    ],
}


@pytest.mark.parametrize(("meant", "spellings"), TYPED.items())
def test_every_spelling_means_the_same(meant, spellings):
    assert {typed: identify(typed) for typed in spellings} == dict.fromkeys(spellings, meant)
    assert {identify(typed, meant[0]) for typed in spellings} == {meant}


@pytest.mark.parametrize(
    ("typed", "named", "settled"),
    [
        (
            "1010009",
            "the IČO, or a birth number",
            {"ico": "01010009", "birth_number": "0001010009"},
        ),
        ("101/2011", "the case number, or a birth number", {"case": "INS 101/2011"}),
        ("101011009", "before 1954, or one from 2000", {}),
    ],
)
def test_an_ambiguity_is_named_and_not_guessed(typed, named, settled):
    with pytest.raises(InvalidArgument, match=f"ambiguous.*{named}"):
        identify(typed)
    assert {kind: identify(typed, kind).value for kind in settled} == settled


@pytest.mark.parametrize(
    "typed",
    ["", " ", "Novák", "12343.0", "8,55229E+09", "85522900091", "INS -1/-1", "INS 1/1999", "1\x00"],
)
def test_what_is_no_identifier_is_refused(typed):
    with pytest.raises(InvalidArgument, match="cannot read"):
        identify(typed)


def test_a_birth_number_is_not_taken_for_an_ico_or_repeated_in_the_refusal():
    for typed in ("8552290009", "RČ 855229/0009"):
        with pytest.raises(InvalidArgument, match="an IČO has up to 8 digits") as refused:
            identify(typed, "ico")
        assert "855229" not in str(refused.value)


def test_check_digits_and_dates():
    valid = [("ico", "00012343"), ("birth_number", "0556150001"), ("birth_number", "450101001")]
    invalid = [("ico", "00012344"), ("birth_number", "0556150002"), ("birth_number", "451301001")]
    assert [Identifier(*each).is_valid for each in valid + invalid] == [True] * 3 + [False] * 3


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.dates().filter(lambda day: (day.month, day.day) != (2, 29)), st.integers(0, 999))
def test_dropped_zeros_never_turn_a_birth_number_into_another(day, serial):
    digits = f"{day.year % 12:02}{day:%m%d}{serial:03}"
    digits += str(int(digits) % 11 % 10)
    try:
        assert identify(digits.lstrip("0")) == ("birth_number", digits)
    except InvalidArgument as error:
        assert "ambiguous" in str(error)
