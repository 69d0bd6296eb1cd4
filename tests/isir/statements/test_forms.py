"""The rules, on pages given as phrases: no PDF and no OCR."""

import datetime
import random
from dataclasses import replace

import pytest

from perdure.isir.statements import Accepted, Review
from perdure.isir.statements.form import amount, rows_called
from perdure.isir.statements.reader import read_sheets
from tests.isir.statements.forms import (
    MICRO,
    STYLES,
    Page,
    Style,
    as_sheets,
    books,
    lay_out,
    letter,
    rows_czk,
    with_a_digit_altered,
)

FULL = STYLES["full"]


def read(pages):
    return read_sheets(as_sheets(pages))


def form(style=FULL, seed=1, **changes):
    return lay_out(books(style.form, seed), replace(style, **changes))


def entry(sides, name):
    return next(each for side in sides for each in side if each.name == name)


def misread(pages, others):
    """As scans, on which `others(text)` gives the three further readings of a phrase."""

    def look_again(phrases, amounts):
        return [others(phrase.text) or [phrase.text] * 3 for phrase in phrases]

    return read_sheets(replace(sheet, look_again=look_again) for sheet in as_sheets(pages))


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_every_layout_is_read_in_full(style):
    for seed in range(3):
        sides = books(style.form, seed)
        rows = rows_czk(sides, style)
        assert read(lay_out(sides, style)) == Accepted(
            page=1,
            date=style.date,
            unit_czk=style.unit,
            total_assets_czk=rows["total_assets"],
            rows_czk=rows,
        )


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_an_altered_digit_is_never_reported_unless_rounding_could_explain_it(style):
    dice, reviewed = random.Random(7), 0
    for seed in range(12):
        sides = books(style.form, seed)
        true = rows_czk(sides, style)
        reading = read(lay_out(with_a_digit_altered(sides, dice), style))
        if isinstance(reading, Review):
            reviewed += 1
            continue
        assert reading.total_assets_czk == true["total_assets"]
        assert all(abs(czk - true[row]) <= 2 * style.unit for row, czk in reading.rows_czk.items())
    assert reviewed


@pytest.mark.parametrize("by", [1, 9, 1000])
def test_totals_that_agree_with_each_other_but_not_with_their_parts_go_to_review(by):
    sides = books(FULL.form, 1)
    for side in sides:
        side[0].net += by
    reading = read(lay_out(sides, FULL))
    assert reading.reason == "sums_differ"
    assert reading.rows_as_read["total_assets"] == sides[0][0].net
    assert (reading.page, reading.date, reading.unit_czk) == (1, FULL.date, 1000)


def test_a_part_may_be_off_by_rounding_but_the_totals_may_not():
    sides = books(FULL.form, 1)
    entry(sides, "equity").net += 1
    assert read(lay_out(sides, FULL)).rows_czk == rows_czk(sides, FULL)
    entry(sides, "total_equity_and_liabilities").net += 1
    assert read(lay_out(sides, FULL)).reason == "unbalanced"


def test_rows_whose_sum_fails_are_left_out():
    sides = books(FULL.form, 1)
    entry(sides, "short_term_liabilities").net += 500
    left_out = rows_czk(sides, FULL).keys() - read(lay_out(sides, FULL)).rows_czk.keys()
    assert left_out == {"long_term_liabilities", "short_term_liabilities"}


def test_the_sums_choose_among_readings_but_never_supply_one():
    sides = books(FULL.form, 1)
    true = rows_czk(sides, FULL)
    equity = entry(sides, "equity")
    right, wrong = str(equity.net), str(equity.net + 100)
    equity.net += 100
    pages = lay_out(sides, replace(FULL, separator=""))
    assert misread(pages, {wrong: [wrong, right, "?"]}.get).rows_czk == true
    assert misread(pages, {}.get).reason == "sums_differ"


def test_a_scanned_6_that_the_sum_would_rather_have_as_a_5_is_not_reported():
    sides = next(
        sides
        for seed in range(99)
        if entry(sides := books(MICRO, seed), "equity").net % 10 == 5
        if entry(sides, "equity").net > 0
    )
    entry(sides, "equity").net += 1
    rows = misread(lay_out(sides, FULL), {}.get).rows_czk
    assert "total_assets" in rows
    assert "equity" not in rows


@pytest.mark.parametrize(
    ("seen", "reason"),
    [
        ({"ke dni 31.12.2021": ["ke dni 31.12.2024"] * 3}, "date_uncertain"),
        ({"ke dni 31.12.2021": ["ke dni 31.12.2021", "", ""]}, "date_uncertain"),
        ({"(v tisících Kč)": ["(v tisících Kč)", "(v Kč)", "(v tisících Kč)"]}, "unit_uncertain"),
    ],
)
def test_readings_of_the_heading_must_agree(seen, reason):
    assert misread(form(), seen.get).reason == reason


@pytest.mark.parametrize(
    ("words", "unit"),
    [
        ("v celých tis. Kč", 1000),
        ("(údaje v tisících CZK)", 1000),
        ("V TIS.KC", 1000),
        ("v 1000 Kč", 1000),
        ("TCZK", 1000),
        ("v celých milionech Kč", 1_000_000),
        ("v Kč", 1),
        ("v korunách českých", 1),
        ("v Kč '000", None),
        ("v tisících EUR", None),
        ("v tis. Kč nebo v Kč", None),
        ("Základní kapitál 200 tis. Kč", None),
        ("Tisícová 12, Milovice", None),
        ("Měna: CZK", None),
    ],
)
def test_the_unit_is_read_and_never_assumed(words, unit):
    reading = read(form(heading=("ROZVAHA", "k 31.12.2021", words)))
    assert reading.unit_czk == unit
    assert unit or reading.reason == "unit_uncertain"


@pytest.mark.parametrize(
    ("words", "date"),
    [
        (["ke dni: 30. 6. 2019"], "2019-06-30"),
        (["k 31. července 2020", "Sestaveno dne: 1.9.2020"], "2020-07-31"),
        (["k 3 1 . 1 2 . 2 0 2 0"], "2020-12-31"),
        (["Rozvahový den", "2020-09-30"], "2020-09-30"),
        (["od 1.10.2019 do 30.9.2020"], "2020-09-30"),
        (["k 14.5.2020", "Minulé období do 31.12.2019"], "2020-05-14"),
        (["Sestaveno ke dni 31.3.2021"], None),
        (["Datum: 31.3.2021"], None),
        (["k 31.12.2020", "ke dni 31.12.2021"], None),
        (["k 31.11.2020"], None),
        (["k 31.12.2091"], None),
        (["za rok 2020"], None),
    ],
)
def test_the_date_is_the_one_that_the_balance_is_struck_at(words, date):
    reading = read(form(heading=("ROZVAHA", "v tis. Kč", *words)))
    assert reading.date == (date and datetime.date.fromisoformat(date))
    assert date or reading.reason == "date_uncertain"


def test_the_columns_give_the_date_only_if_both_can_be_read():
    heading = ("ROZVAHA", "v tis. Kč")
    assert read(form(heading=heading, periods=("31.12.2021", "31.12.2020"))).date == FULL.date
    smudged = form(heading=heading, periods=("k 31.1?.2021", "k 31.12.2020"))
    assert read(smudged).reason == "date_uncertain"


def test_two_columns_without_headings_could_be_either_way_round():
    assert read(form(gross=False, periods=("", ""))).reason == "column_uncertain"


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_a_lost_page_or_column_never_gives_a_wrong_figure(style):
    sides = books(style.form, 3)
    pages, true = lay_out(sides, style), rows_czk(sides, style)
    damaged = [pages[:lost] + pages[lost + 1 :] for lost in range(len(pages))]
    for left in range(314, 560, 64):
        for right in left + 64, 600:
            kept = [[text for text in page.texts if not left < text[1] < right] for page in pages]
            damaged.append([Page(texts) for texts in kept])
    readings = list(map(read, damaged))
    for reading in readings:
        if not isinstance(reading, Review):
            assert reading.rows_czk.items() <= true.items()
            assert reading.date == style.date
    assert readings[0].reason == "incomplete"


def test_a_statement_is_found_in_an_annual_report():
    key_figures = form(Style(form=MICRO, gross=False), heading=("Hlavní ukazatele",))
    reading = read([letter("Výroční zpráva"), *key_figures, *form(seed=2), letter("Příloha")])
    assert (reading.page, reading.rows_czk) == (4, rows_czk(books(FULL.form, 2), FULL))


def test_a_copy_is_no_obstacle_but_a_different_statement_is():
    assert read(form() + form()) == read(form())
    assert read(form() + form(seed=2)).reason == "several_statements"


@pytest.mark.parametrize(("right", "down"), [(0, 300), (600, 0)], ids=["under", "beside"])
def test_both_sides_may_share_a_page(right, down):
    assets, liabilities = pages = form(STYLES["micro, in crowns"])
    moved = [(words, x + right, y + down, align) for words, x, y, align in liabilities.texts]
    assert read([Page(assets.texts + moved)]).rows_czk == read(pages).rows_czk


def test_a_mention_is_not_a_balance_sheet():
    assert read([letter("Přílohy:", "Rozvaha k 31.12.2021", "Aktiva celkem činí 5 000 Kč")]) is None


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "1 085 284": 1085284,
        "1\N{NO-BREAK SPACE}085": 1085,
        "1.085.284": 1085284,
        "- 548 560": -548560,
        "\N{MINUS SIGN}7": -7,
        "(1 200)": -1200,
        "1 200,00": 1200,
        "--": 0,
        "1 200,50": None,
        "1,200": None,
        "12.50": None,
        "12 34": None,
        "012": None,
        "": None,
    }.items(),
)
def test_amounts(text, value):
    assert amount(text) == value


@pytest.mark.parametrize(
    ("label", "rows"),
    {
        "A K T I V A  C E L K E M": {"total_assets"},
        "B.+C. CIZI ZDROJE (ř. 24 + 29)": {"provisions_and_liabilities"},
        "C.ll. Krátkodobe závazkv": {"short_term_liabilities"},
        "Oběžná aktiva celkem": {"current_assets"},
        "Jiné závazky": set(),
        "Dlouhodobý hmotný majetek": set(),
    }.items(),
)
def test_labels(label, rows):
    assert rows_called(label) == rows
