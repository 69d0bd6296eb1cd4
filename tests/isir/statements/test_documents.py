"""Real PDFs, real Tesseract, and the process that they are opened in."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pypdfium2 as pdfium
import pytest
from PIL import Image

from perdure.api.errors import InvalidArgument
from perdure.cli.isir_extract import extract
from perdure.isir.statements import (
    MAX_BYTES,
    MAX_PAGES,
    NotABalanceSheet,
    ReaderFailed,
    read_statement,
    render_page,
)
from perdure.isir.statements.pdf import open_pages
from perdure.isir.statements.reader import read_document
from perdure.isir.statements.readings import MAX_PIXELS, Doubt
from tests.isir.statements.forms import (
    MICRO,
    Page,
    Style,
    as_pdf,
    books,
    lay_out,
    letter,
    pictures,
    rows_czk,
    scanned,
)

STYLE = Style(form=MICRO)
SIDES = books(MICRO, 4)
ROWS = rows_czk(SIDES, STYLE)
PAGES = lay_out(SIDES, STYLE)
COVER = letter("Krajský soud v Brně", "Dlužník podle výzvy soudu předkládá přílohy.")


@pytest.fixture(scope="module")
def pdf():
    return as_pdf(PAGES)


@pytest.fixture(scope="module")
def scan(pdf):
    return scanned(pdf, dpi=100, crop=0.6, without=1)


def blank(pages, size=(595, 842)):
    document, file = pdfium.PdfDocument.new(), io.BytesIO()
    for _ in range(pages):
        document.new_page(*size)
    document.save(file)
    return file.getvalue()


def pretend_tesseract(script, directory, monkeypatch):
    program = directory / "tesseract"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")


@pytest.mark.parametrize("turned", [0, 90, 180])
def test_a_text_layer_is_read_without_ocr(turned, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert read_document(as_pdf(PAGES, turned=turned)).rows_czk == ROWS


def test_a_crooked_scan_on_its_side_is_read_together_with_a_page_of_text(tesseract, pdf):
    document, file = pdfium.PdfDocument(scanned(pdf, turned=270, skew=2, without=1)), io.BytesIO()
    document.import_pages(pdfium.PdfDocument(pdf), [1])
    document.save(file)
    assert read_statement(file.getvalue()).rows_czk == ROWS


def test_text_that_a_scanner_hid_behind_its_picture_is_not_believed(pdf):
    doctored = as_pdf(PAGES, behind=pictures(pdf, dpi=20), hidden=True)
    assert [page.text().phrases for page in open_pages(doctored)] == [[], []]


def test_a_stamp_or_garbled_text_does_not_stand_for_the_page(pdf):
    stamped = as_pdf([COVER], behind=pictures(pdf, dpi=20))
    garbled = as_pdf([letter("5R]YDKD Y SOQpP UR]VDKX", "$.7,9$ &(/.(0"), COVER])
    pages = open_pages(stamped) + open_pages(garbled)
    assert [page.text().is_all for page in pages] == [False, False, True]


def test_pages_count_on_through_a_portfolio_and_any_thread_may_ask(pdf):
    portfolio = as_pdf([COVER], embedded=[as_pdf([COVER], embedded=[pdf])])
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read_statement, portfolio)
        png = threads.submit(render_page, portfolio, 3)
    assert (reading.result().page, reading.result().rows_czk) == (3, ROWS)
    assert Image.open(io.BytesIO(png.result())).tobytes() == pictures(pdf, 150)[0].tobytes()
    with pytest.raises(InvalidArgument, match="no page 5"):
        render_page(portfolio, 5)


def test_a_letter_is_not_a_balance_sheet():
    assert read_document(as_pdf([COVER, Page()])) == NotABalanceSheet(pages=2)


def test_a_page_too_blurred_to_read_is_not_taken_for_no_statement(tesseract, pdf):
    assert read_document(scanned(pdf, dpi=100, blur=4, without=1)).reason == "illegible"


def test_limits():
    assert read_statement(bytes(MAX_BYTES + 1)).reason == "too_large"
    with pytest.raises(Doubt, match=f"more than {MAX_PAGES} pages"):
        open_pages(as_pdf([COVER], embedded=[blank(MAX_PAGES)]))
    poster = open_pages(blank(1, size=(14400, 14400)))[0].picture(dpi=300)
    assert poster.width * poster.height == pytest.approx(MAX_PIXELS, rel=0.001)


def test_a_broken_file_goes_to_review():
    assert read_statement(b"<html>404</html>").reason == "broken_pdf"
    with pytest.raises(Doubt, match="An embedded file cannot be opened"):
        open_pages(as_pdf([COVER], embedded=[b"%PDF-1.7 and no more"]))


def test_missing_ocr_is_an_error(scan, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ReaderFailed, match="Install Tesseract"):
        read_statement(scan)


def test_missing_czech_is_an_error(tesseract, scan, monkeypatch, tmp_path):
    monkeypatch.setenv("TESSDATA_PREFIX", str(tmp_path))
    with pytest.raises(ReaderFailed, match="no Czech"):
        read_document(scan)


@pytest.mark.parametrize(
    ("script", "complaint"), [("kill -KILL $$", "status -9"), ("exit 0", "answered for 0")]
)
def test_ocr_that_dies_or_says_nothing_is_an_error(script, complaint, scan, monkeypatch, tmp_path):
    pretend_tesseract(script, tmp_path, monkeypatch)
    with pytest.raises(ReaderFailed, match=complaint):
        read_document(scan)


def test_a_crash_is_an_error_and_spares_the_caller(scan, monkeypatch, tmp_path):
    pretend_tesseract("kill -SEGV $PPID", tmp_path, monkeypatch)
    with pytest.raises(ReaderFailed, match="crashed"):
        read_statement(scan)


def test_time_runs_out(scan, monkeypatch, tmp_path):
    pretend_tesseract("exec sleep 60", tmp_path, monkeypatch)
    with pytest.raises(ReaderFailed, match="within 1 s"):
        read_statement(scan, timeout_seconds=1)


def test_extract_gives_a_total_only_for_an_accepted_statement(pdf, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("perdure.isir.statements.read_statement", read_document)  # In this process.

    def printed(data, **options):
        (tmp_path / "file.pdf").write_bytes(data)
        extract(tmp_path / "file.pdf", **options)
        return capsys.readouterr().out

    assert json.loads(printed(pdf, json=True)) == {
        "status": "accepted",
        "page": 1,
        "date": "2021-12-31",
        "unit_czk": 1000,
        "total_assets_czk": ROWS["total_assets"],
        "rows_czk": ROWS,
    }
    unbalanced = as_pdf([PAGES[0], lay_out(books(MICRO, 5), STYLE)[1]])
    review = json.loads(printed(unbalanced, json=True))
    assert (review["status"], review["reason"]) == ("review", "unbalanced")
    assert "total_assets_czk" not in review
    assert printed(as_pdf([COVER])).startswith("For review (not_a_balance_sheet)")
    with pytest.raises(InvalidArgument, match="No such file"):
        extract(tmp_path / "absent.pdf")
