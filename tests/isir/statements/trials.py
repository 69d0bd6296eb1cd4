"""The reader on real scans, and on spoiled ones. Too slow for every run: `make statements`."""

import io
import json
import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from perdure.isir.statements import Accepted, Review, read_statement
from perdure.isir.statements.form import amount
from perdure.isir.statements.pdf import open_pages
from perdure.isir.statements.pictures import clean
from perdure.isir.statements.scans import read_scan
from tests.isir.statements.forms import (
    STYLES,
    as_pdf,
    books,
    lay_out,
    rows_czk,
    scanned,
    with_a_digit_altered,
)

pytestmark = [pytest.mark.usefixtures("tesseract"), pytest.mark.timeout(3600)]

NAMES = {
    ("aktiva", "aktiva_celkem"): "total_assets",
    ("aktiva", "B_stala_aktiva"): "fixed_assets",
    ("aktiva", "C_obezna_aktiva"): "current_assets",
    ("aktiva", "D_casove_rozliseni"): "asset_accruals",
    ("pasiva", "pasiva_celkem"): "total_equity_and_liabilities",
    ("pasiva", "A_vlastni_kapital"): "equity",
    ("pasiva", "A_V_vysledek_bezneho_obdobi"): "profit",
    ("pasiva", "BC_cizi_zdroje"): "provisions_and_liabilities",
    ("pasiva", "B_rezervy"): "provisions",
    ("pasiva", "C_zavazky"): "liabilities",
    ("pasiva", "C_I_dlouhodobe_zavazky"): "long_term_liabilities",
    ("pasiva", "C_II_kratkodobe_zavazky"): "short_term_liabilities",
    ("pasiva", "D_casove_rozliseni"): "liability_accruals",
}
# Each is about as bad as the reader can bear, since that is where it could go wrong.
DAMAGE = {
    "blur": lambda dice: {"blur": dice.uniform(0.8, 1.8)},
    "noise": lambda dice: {"noise": dice.uniform(15, 50), "seed": dice.randrange(99)},
    "low resolution": lambda dice: {"dpi": dice.randint(60, 110)},
    "skew": lambda dice: {"skew": dice.uniform(-7, 7), "turned": dice.choice([0, 90, 180, 270])},
    "a missing page": lambda dice: {"without": dice.randrange(2)},
    "a cropped column": lambda dice: {"crop": dice.uniform(0.08, 0.3)},
}


@pytest.fixture
def samples(shared):
    """The statutory ones: each PDF, with its model-labelled date and rows."""
    folder = shared / "statements"
    return [
        (
            (folder / truth["file"]).read_bytes(),
            truth["date"],
            {
                name: truth[side][row]["netto" if side == "aktiva" else "current"]
                * truth["unit_czk"]
                for (side, row), name in NAMES.items()
            },
        )
        for truth in json.loads((folder / "truth.json").read_text())["statements"]
        if truth["statutory_form"]
    ]


def made_up(seed):
    for index, style in enumerate(STYLES.values()):
        sides = books(style.form, seed + index)
        yield as_pdf(lay_out(sides, style), style), str(style.date), rows_czk(sides, style)


def outcomes(what, cases):
    """Fails at a wrong figure, or at a statement that was not even noticed."""
    tally = Counter()
    for pdf, date, true in cases:
        reading = read_statement(pdf)
        if isinstance(reading, Accepted):
            rows = {name: czk for name, czk in reading.rows_czk.items() if name in true}
            assert (str(reading.date), reading.total_assets_czk) == (date, true["total_assets"])
            assert rows.items() <= true.items()
            tally["accepted" if rows == true else "accepted, less some rows"] += 1
        else:
            assert isinstance(reading, Review)
            tally[reading.reason] += 1
    print(f"\n{what}: {dict(tally)}")
    return tally


def test_the_samples(samples):
    assert outcomes("samples", samples)["accepted"] >= 6


def test_the_ledger_print_goes_to_review(shared):
    ledger = shared / "statements" / "bd_sopo_2015_ledger.pdf"
    assert read_statement(ledger.read_bytes()).reason == "not_statutory"


def test_made_up_forms():
    assert outcomes("made-up text", made_up(0)) == {"accepted": len(STYLES)}
    scans = [(scanned(pdf), *truth) for pdf, *truth in made_up(0)]
    assert outcomes("made-up scans", scans) == {"accepted": len(STYLES)}


def spoiled(cases, damage):
    """Every other one, so that each case meets half of the kinds of damage."""
    dice = random.Random(damage)
    for pdf, *truth in list(cases)[list(DAMAGE).index(damage) % 2 :: 2]:
        yield scanned(pdf, **DAMAGE[damage](dice)), *truth


@pytest.mark.parametrize("damage", DAMAGE)
def test_spoiled_samples(samples, damage):
    outcomes(f"samples with {damage}", spoiled(samples, damage))


@pytest.mark.parametrize("damage", DAMAGE)
def test_spoiled_made_up_forms(damage):
    outcomes(f"made-up forms with {damage}", spoiled(made_up(10), damage))


def test_made_up_forms_with_a_digit_altered():
    def altered(dice):
        for seed, style in enumerate(STYLES.values()):
            sides = books(style.form, seed)
            printed = with_a_digit_altered(sides, dice)
            true, shown = rows_czk(sides, style), rows_czk(printed, style)
            # A part that is off by no more than rounding is reported as it is printed.
            true |= {n: v for n, v in shown.items() if abs(v - true[n]) <= 2 * style.unit}
            true["total_assets"] = sides[0][0].net * style.unit
            yield scanned(as_pdf(lay_out(printed, style), style)), str(style.date), true

    outcomes("made-up forms with a digit altered", altered(random.Random(1)))


def test_samples_with_both_totals_altered_alike(samples):
    """The two still balance, so only the other sums can give them away."""
    forged = [
        (with_digits_doubled(pdf, true["total_assets"] // 1000), date, true)
        for pdf, date, true in samples[::2]
    ]
    assert not any("accepted" in outcome for outcome in outcomes("forged samples", forged))


def with_digits_doubled(pdf, total):
    """Wherever a six-digit total is printed, its last three digits are pasted over the first."""
    pages, places = [], 0
    for page in open_pages(pdf):
        picture = page.picture(dpi=300)
        grey = clean(np.asarray(picture)).grey
        for phrase in read_scan(picture, 1).phrases:
            if amount(phrase.text) == total:
                places += 1
                left, right = int(phrase.left) - 2, int(phrase.right) + 2
                strip = grey[int(phrase.top) - 2 : int(phrase.bottom) + 2, left:right]
                half = round(strip.shape[1] * 0.48)
                strip[:, :half] = strip[:, -half:]
        pages.append(Image.fromarray(grey))
    assert places >= 2
    file = io.BytesIO()
    pages[0].save(file, "PDF", resolution=300, save_all=True, append_images=pages[1:])
    return file.getvalue()
