"""Made-up balance sheets, laid out as different accounting programs would, and then spoiled."""

import datetime
import io
import random
import textwrap
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from fpdf import FPDF
from PIL import Image, ImageFilter

from perdure.isir.statements.sheets import Phrase, Sheet

FONTS = Path(find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf"

# Designation, label and the reader's name for the row. Indentation gives the sums.
SINCE_2016 = """
|AKTIVA CELKEM|total_assets
 A.|Pohledávky za upsaný základní kapitál|unpaid_capital
 B.|Stálá aktiva|fixed_assets
  B.I.|Dlouhodobý nehmotný majetek|
  B.II.|Dlouhodobý hmotný majetek|
   B.II.1.|Pozemky a stavby|
   B.II.2.|Hmotné movité věci a jejich soubory|
 C.|Oběžná aktiva|current_assets
  C.I.|Zásoby|
  C.II.|Pohledávky|
   C.II.1.|Dlouhodobé pohledávky|
   C.II.2.|Krátkodobé pohledávky|
  C.IV.|Peněžní prostředky|
 D.|Časové rozlišení aktiv|asset_accruals
|PASIVA CELKEM|total_equity_and_liabilities
 A.|Vlastní kapitál|equity
  A.I.|Základní kapitál|share_capital
  A.II.|Ážio a kapitálové fondy|capital_funds
  A.III.|Fondy ze zisku|profit_funds
  A.IV.|Výsledek hospodaření minulých let (+/-)|retained_earnings
  A.V.|Výsledek hospodaření běžného účetního období (+/-)|profit
 B.+C.|Cizí zdroje|provisions_and_liabilities
  B.|Rezervy|provisions
   B.4.|Ostatní rezervy|
  C.|Závazky|liabilities
   C.I.|Dlouhodobé závazky|long_term_liabilities
   C.II.|Krátkodobé závazky|short_term_liabilities
    C.II.4.|Závazky z obchodních vztahů|
    C.II.8.|Závazky ostatní|
 D.|Časové rozlišení pasiv|liability_accruals
"""
BEFORE_2016 = """
|AKTIVA CELKEM|total_assets
 A.|Pohledávky za upsaný základní kapitál|unpaid_capital
 B.|Dlouhodobý majetek|fixed_assets
  B.II.|Dlouhodobý hmotný majetek|
  B.III.|Dlouhodobý finanční majetek|
 C.|Oběžná aktiva|current_assets
  C.I.|Zásoby|
  C.III.|Krátkodobé pohledávky|
  C.IV.|Krátkodobý finanční majetek|
 D.I.|Časové rozlišení|asset_accruals
|PASIVA CELKEM|total_equity_and_liabilities
 A.|Vlastní kapitál|equity
  A.I.|Základní kapitál|share_capital
  A.II.|Kapitálové fondy|capital_funds
  A.III.|Rezervní fondy, nedělitelný fond a ostatní fondy ze zisku|profit_funds
  A.IV.|Výsledek hospodaření minulých let|retained_earnings
  A.V.|Výsledek hospodaření běžného účetního období (+/-)|profit
 B.|Cizí zdroje|provisions_and_liabilities
  B.I.|Rezervy|provisions
  B.II.|Dlouhodobé závazky|long_term_liabilities
  B.III.|Krátkodobé závazky|short_term_liabilities
  B.IV.|Bankovní úvěry a výpomoci|bank_loans
 C.I.|Časové rozlišení|liability_accruals
"""
ACCRUALS_WITHIN = (
    SINCE_2016.replace(" D.|Časové rozlišení aktiv|asset_accruals\n", "")
    .replace("  C.IV.", "   C.II.3.|Časové rozlišení aktiv|\n  C.IV.")
    .replace(" D.|Časové rozlišení pasiv", "   C.III.|Časové rozlišení pasiv")
    .replace("liability_accruals", "")
)
MICRO = "\n".join(
    line for line in SINCE_2016.split("\n") if not set(line.partition("|")[0]) & set("IV4")
)


@dataclass
class Entry:
    depth: int
    designation: str
    label: str
    name: str
    net: int = 0
    prior: int = 0
    correction: int = 0
    gross: int = 0


@dataclass(frozen=True)
class Style:
    form: str = SINCE_2016
    heading: tuple[str, ...] = ("ROZVAHA", "ke dni {d.day}.{d.month}.{d.year}", "(v tisících Kč)")
    date: datetime.date = datetime.date(2021, 12, 31)
    unit: int = 1000
    periods: tuple[str, str] = ("Běžné období", "Minulé období")
    gross: bool = True
    prior: str = "last"  # Or "first", or "blank".
    row_numbers: bool = True
    separator: str = " "
    zero: str = "0"
    negative: str = "-{}"
    correction_sign: int = -1
    formulas: bool = False
    wrap: int = 60
    alignment: float = 1  # Of the amounts: 0 is left, and 1 right.
    rows_a_page: int = 40
    ruled: bool = True
    shaded: int = 255
    font: str = "DejaVuSans.ttf"
    size: float = 7.5


STYLES = {
    "full": Style(),
    "before 2016": Style(
        form=BEFORE_2016,
        heading=("ROZVAHA v plném rozsahu", "k 31. prosince 2013", "v celých tisících Kč"),
        date=datetime.date(2013, 12, 31),
        formulas=True,
        wrap=36,
        correction_sign=1,
        font="DejaVuSerif.ttf",
    ),
    "micro, in crowns": Style(
        form=MICRO,
        heading=("Rozvaha ve zkráceném rozsahu", "k datu 31.12.2021", "(v celých Kč)"),
        unit=1,
        row_numbers=False,
        zero="",
        ruled=False,
    ),
    "millions, net only": Style(
        heading=("Rozvaha k 31. 12. 2021 (v mil. Kč)",),
        unit=1_000_000,
        periods=("31.12.2021", "31.12.2020"),
        gross=False,
        row_numbers=False,
        zero="-",
        negative="({})",
        ruled=False,
    ),
    "fiscal year": Style(
        heading=("ROZVAHA", "za období 1.4.2020 - 31.3.2021", "tis. CZK", "Sestaveno dne 2.6.2021"),
        date=datetime.date(2021, 3, 31),
        separator=".",
        rows_a_page=9,
        shaded=190,
    ),
    "typewriter": Style(
        font="DejaVuSansMono.ttf", size=7, separator="", ruled=False, wrap=40, negative="{}-"
    ),
    "first year": Style(form=ACCRUALS_WITHIN, prior="blank", zero="", shaded=50),
    "narrow, set left": Style(form=BEFORE_2016, wrap=16, alignment=0),
    "prior year first": Style(prior="first", periods=("Stav k 31.12.2021", "Stav k 31.12.2020")),
}


def books(form, seed):
    """The assets and the liabilities of a company, which may well be insolvent."""
    dice = random.Random(seed)
    entries = [
        Entry(len(line) - len(line.lstrip()), *line.strip().split("|"))
        for line in form.strip().split("\n")
    ]
    split = next(i for i, entry in enumerate(entries) if entry.label == "PASIVA CELKEM")
    assets, liabilities = entries[:split], entries[split:]
    scale = 10 ** dice.randint(3, 6)
    for entry in entries:
        if entry.name != "unpaid_capital":
            entry.net, entry.prior = dice.randint(5, scale), dice.randint(5, scale)
            entry.correction = dice.choice([0, dice.randint(5, scale)])
            entry.gross = entry.net + entry.correction
    _add_up(assets)
    _add_up(liabilities)
    named = {entry.name: entry for entry in liabilities}
    rest = named.get("profit", named["equity"])
    rest.net += assets[0].net - liabilities[0].net
    rest.prior += assets[0].prior - liabilities[0].prior
    _add_up(liabilities)
    return assets, liabilities


def _add_up(side):
    for index in reversed(range(len(side))):
        entry, parts = side[index], []
        for other in side[index + 1 :]:
            if other.depth <= entry.depth:
                break
            parts += [other] * (other.depth == entry.depth + 1)
        for column in ("net", "prior", "correction", "gross") if parts else ():
            setattr(entry, column, sum(getattr(part, column) for part in parts))


def rows_czk(sides, style):
    return {entry.name: entry.net * style.unit for side in sides for entry in side if entry.name}


@dataclass
class Page:
    """In points. A text is (words, x, y, alignment), and a box is (x, y, width, height, grey)."""

    texts: list = field(default_factory=list)
    boxes: list = field(default_factory=list)


def lay_out(sides, style):
    pages = []
    for is_assets, side in zip((True, False), sides, strict=True):
        columns = ["gross", "correction", "net"] if is_assets and style.gross else ["net"]
        columns = ["prior", *columns] if style.prior == "first" else [*columns, "prior"]
        width = 64 if len(columns) == 4 else 100
        edges = {name: 570 - width * i for i, name in enumerate(reversed(columns))}
        for start in range(0, len(side), style.rows_a_page):
            page = Page()
            if not pages:
                for i, line in enumerate(style.heading):
                    page.texts.append((line.format(d=style.date), 250, 50 + 14 * i, 0.5))
                page.texts += [("Vzorová dílna s.r.o.", 440, 50, 0), ("IČ 00000019", 440, 64, 0)]
            page.texts.append(("AKTIVA" if is_assets else "PASIVA", 150, 130, 0))
            over = edges["correction" if "correction" in edges else "net"]
            page.texts.append((style.periods[0], over - width / 2, 130, 0.5))
            page.texts.append((style.periods[1], edges["prior"] - width / 2, 130, 0.5))
            if "gross" in edges:
                words = {"gross": "Brutto", "correction": "Korekce"}
                for name, x in edges.items():
                    page.texts.append((words.get(name, "Netto"), x - width / 2, 143, 0.5))
            y = 150
            for number, entry in list(enumerate(side, 1))[start:][: style.rows_a_page]:
                y += _row(page, entry, number, y, edges, width, style)
            pages.append(page)
    return pages


def _row(page, entry, number, y, edges, width, style):
    label = entry.label + " (ř. 02 + 03)" * (style.formulas and entry.depth < 2)
    label_lines = textwrap.wrap(label, style.wrap)
    height = 6 + 9 * len(label_lines)
    start = min(edges.values()) - width
    if style.ruled:
        xs = [25, 62, start - 22, start, *sorted(edges.values())]
        grey = style.shaded if entry.depth == 0 else 255
        page.boxes += [(x, y, xs[i + 1] - x, height, grey) for i, x in enumerate(xs[:-1])]
    page.texts += [(line, 65, y + 10 + 9 * i, 0) for i, line in enumerate(label_lines)]
    middle = y + height / 2 + 2.5
    page.texts.append((entry.designation, 27, middle, 0))
    if style.row_numbers:
        page.texts.append((f"{number:03}", start - 4, middle, 1))
    for name, x in edges.items():
        value = getattr(entry, name) * (style.correction_sign if name == "correction" else 1)
        digits = f"{abs(value):,}".replace(",", style.separator)
        text = style.zero if not value else style.negative.format(digits) if value < 0 else digits
        if (name, style.prior) != ("prior", "blank"):
            inset = 4 + (width - 8) * (1 - style.alignment)
            page.texts.append((text, x - inset, middle, style.alignment))
    return height


def letter(*lines):
    return Page([(line, 60, 80 + 14 * i, 0) for i, line in enumerate(lines)])


def as_sheets(pages):
    """What a flawless reading of the pages would give, without the cost of a PDF."""

    def phrase(words, x, y, alignment):
        left = x - alignment * 3.6 * len(words)
        return Phrase(words, left, y - 7, left + 3.6 * len(words), y + 1)

    return [
        Sheet(number, [phrase(*text) for text in page.texts if text[0]])
        for number, page in enumerate(pages, 1)
    ]


def as_pdf(pages, style=STYLES["full"], *, embedded=(), turned=0, behind=(), hidden=False):
    """`behind` has a picture for each page, under its text, which may be `hidden`."""
    pdf = FPDF(unit="pt", format=(842, 842) if turned else "A4")
    pdf.add_font("form", fname=FONTS / style.font)
    for index, page in enumerate(pages):
        pdf.add_page()
        if behind:
            pdf.image(behind[index], 0, 0, pdf.w, pdf.h)
        with pdf.rotation(turned, 421, 421), pdf.local_context():
            pdf.text_mode = "INVISIBLE" if hidden else "FILL"
            pdf.set_font("form", size=style.size)
            for *box, grey in [] if behind else page.boxes:
                pdf.set_fill_color(grey)
                pdf.rect(*box, style="DF")
            for words, x, y, alignment in page.texts:
                on_dark = any(top < y < top + h and grey < 99 for _, top, _, h, grey in page.boxes)
                pdf.set_text_color(255 * on_dark)
                pdf.text(x - alignment * pdf.get_string_width(words), y, words)
    for index, data in enumerate(embedded):
        pdf.embed_file(bytes=data, basename=f"priloha{index}.pdf")
    return bytes(pdf.output())


def pictures(pdf, dpi=200):
    return [page.render(dpi / 72, grayscale=True).to_pil() for page in pdfium.PdfDocument(pdf)]


def scanned(pdf, *, dpi=200, blur=0, noise=0, skew=0, turned=0, crop=0, without=None, seed=0):
    """Only pictures of the pages. `crop` is the share of the width that is lost on the right."""
    dice, pages = np.random.default_rng(seed), []
    for index, page in enumerate(pictures(pdf, dpi)):
        page = page.crop((0, 0, page.width * (1 - crop), page.height))
        page = page.rotate(skew + turned, Image.BICUBIC, expand=True, fillcolor=255)
        grey = np.asarray(page.filter(ImageFilter.GaussianBlur(blur)))
        grey = grey + dice.normal(0, noise, grey.shape) if noise else grey
        pages += [Image.fromarray(grey.clip(0, 255).astype(np.uint8))] * (index != without)
    file = io.BytesIO()
    pages[0].save(file, "PDF", resolution=dpi, save_all=True, append_images=pages[1:])
    return file.getvalue()


def with_a_digit_altered(sides, dice):
    """A copy in which one net amount of a main row has one wrong digit."""
    sides = [[replace(entry) for entry in side] for side in sides]
    entry = dice.choice([each for side in sides for each in side if each.name and each.net])
    digits = list(str(abs(entry.net)))
    place = dice.randrange(len(digits))
    digits[place] = dice.choice([digit for digit in "0123456789" if digit != digits[place]])
    entry.net = int("".join(digits)) * (1 if entry.net > 0 else -1)
    return sides
