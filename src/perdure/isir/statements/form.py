"""The statutory form (decree 500/2002), before and since 2016: its rows, sums and amounts."""

import re
from difflib import get_close_matches
from functools import cache

from perdure.isir.statements.sheets import folded

ASSETS = {
    "total_assets": ["Aktiva celkem", "Celkem aktiva"],
    "unpaid_capital": ["Pohledávky za upsaný základní kapitál", "Pohledávky za upsaný ZK"],
    "fixed_assets": ["Stálá aktiva", "Dlouhodobý majetek"],
    "current_assets": ["Oběžná aktiva"],
    "asset_accruals": ["Časové rozlišení aktiv", "Časové rozlišení"],
}
LIABILITIES = {
    "total_equity_and_liabilities": ["Pasiva celkem", "Celkem pasiva"],
    "equity": ["Vlastní kapitál"],
    "share_capital": ["Základní kapitál"],
    "capital_funds": ["Ážio a kapitálové fondy", "Kapitálové fondy"],
    "profit_funds": [
        "Fondy ze zisku",
        "Rezervní fondy, nedělitelný fond a ostatní fondy ze zisku",
        "Rezervní fondy, nedělitelný fond a ostatní fondy",
    ],
    "retained_earnings": [
        "Výsledek hospodaření minulých let",
        "Hospodářský výsledek minulých let",
        "VH minulých let",
    ],
    "profit": [
        "Výsledek hospodaření běžného účetního období",
        "Výsledek hospodaření běž. úč. období",
        "Hospodářský výsledek běžného účetního období",
        "VH běžného účetního období",
    ],
    "profit_advances": [
        "Rozhodnuto o zálohové výplatě podílu na zisku",
        "Rozhodnuto o zálohách na výplatu podílu na zisku",
    ],
    "provisions_and_liabilities": ["Cizí zdroje"],
    "provisions": ["Rezervy"],
    "liabilities": ["Závazky"],
    "long_term_liabilities": ["Dlouhodobé závazky"],
    "short_term_liabilities": ["Krátkodobé závazky"],
    "accruals_within": ["Časové rozlišení pasiv"],
    "bank_loans": ["Bankovní úvěry a výpomoci"],
    "liability_accruals": ["Časové rozlišení pasiv", "Časové rozlišení"],
}
TOTALS = ("total_assets", "total_equity_and_liabilities")

# Accruals are either a section of their own, or else the last part of receivables and of
# liabilities, under the same label. A form may print both, and only the sums tell which is which.
ACCRUAL_SECTIONS = ("asset_accruals", "liability_accruals")
ACCRUALS = (*ACCRUAL_SECTIONS, "accruals_within")

# What a row is the sum of, parents first. The first way that comes out right applies.
SUMS = {
    "total_assets": [["unpaid_capital", "fixed_assets", "current_assets", "asset_accruals"]],
    "total_equity_and_liabilities": [
        ["equity", "provisions_and_liabilities", "liability_accruals"],
        ["equity", "provisions", "liabilities", "liability_accruals"],
    ],
    "equity": [
        [
            *("share_capital", "capital_funds", "profit_funds"),
            *("retained_earnings", "profit", "profit_advances"),
        ]
    ],
    "provisions_and_liabilities": [
        ["provisions", "liabilities"],
        ["provisions", "long_term_liabilities", "short_term_liabilities", "bank_loans"],
    ],
    "liabilities": [["long_term_liabilities", "short_term_liabilities", "accruals_within"]],
}

# Rows that are not wanted, but would pass for a misread label of one that is.
_OTHER_ROWS = [
    *("Dlouhodobý hmotný majetek", "Dlouhodobý nehmotný majetek", "Dlouhodobý finanční majetek"),
    *("Dlouhodobé pohledávky", "Krátkodobé pohledávky", "Dlouhodobé přijaté zálohy"),
    *("Krátkodobé přijaté zálohy", "Změny základního kapitálu", "Ostatní kapitálové fondy"),
    *("Jiný výsledek hospodaření minulých let", "Výsledek hospodaření za účetní období"),
    *("Výsledek hospodaření po zdanění", "Ostatní rezervy", "Jiné závazky", "Závazky ostatní"),
    *("Ostatní aktiva", "Ostatní pasiva", "Aktiva", "Pasiva", "Vlastní podíly"),
]
_FILLER = re.compile(r"[abcd]?[ivxlhmnt]{0,4}|..|soucet|ucty")
_AMOUNT = re.compile(r"(-?) ?(0|[1-9]\d*(?:(?: |\. ?)(?:\d{3})+)*)")


@cache
def gist(label: str) -> str:
    """A label's letters, without its designation (B.II.), formula or spaces."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=\w{3})\W*\(.*", "", folded(label)))
    if len(words) > 5 and all(len(word) == 1 for word in words):
        return "".join(words)
    return "".join(word for word in words if not _FILLER.fullmatch(word))


_SPELLINGS = [
    (gist(label + ending), row)
    for row, labels in [*ASSETS.items(), *LIABILITIES.items()]
    for label in labels
    for ending in ("", " celkem" * (row not in TOTALS))
]
_GISTS = {*dict(_SPELLINGS), *map(gist, _OTHER_ROWS)}


@cache
def rows_called(label: str) -> frozenset[str]:
    """The rows that bear a label, a few misread letters aside."""
    nearest = get_close_matches(gist(label), _GISTS, n=1, cutoff=0.82)
    return frozenset(row for spelling, row in _SPELLINGS if spelling in nearest)


def amount(text: str) -> int | None:
    """A whole amount, as it is printed. None for anything else, decimals included."""
    text = " ".join(re.sub(r"[\u2010-\u2015\u2212]", "-", text).split()).strip(" |.,")
    if re.fullmatch(r"-+|[xX]", text):
        return 0
    text = re.sub(r"^\((.*)\)$|^(.*\d) ?-$", r"-\1\2", text.removesuffix(",00"))
    found = _AMOUNT.fullmatch(text) if len(text) < 24 else None
    return int(found[1] + re.sub(r"\D", "", found[2])) if found else None
