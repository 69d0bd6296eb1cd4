"""Checks the figures against each other.

A scanned cell is read several times, and the sums choose among those readings. They never
supply a figure: what is reported was read on the page. Printed sums are often off by one, since
each row is rounded by itself, so a sum that is only nearly right proves less than an exact one.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import product
from math import prod

from perdure.isir.statements.form import ACCRUALS, SUMS, TOTALS
from perdure.isir.statements.readings import Doubt

# The last digits that OCR mistakes for each other, of those that rounding could also explain.
_LOOK_ALIKE = [{5, 6}, {8, 9}, {6, 8}, {3, 5}]


@dataclass(frozen=True)
class Cell:
    readings: tuple[int | None, ...]
    """None for one that made no sense. Text, and a blank, are read only once."""

    @property
    def votes(self) -> dict[int, int]:
        return dict(Counter(each for each in self.readings if each is not None).most_common())

    def is_beyond_doubt(self, off_by: int = 0) -> bool:
        """Whether it can be believed, though a sum would have it `off_by` more or less."""
        if len(self.votes) != 1 or self.readings.count(None) > 1:
            return False
        [value] = self.votes
        if off_by and abs(value) <= 2:
            return False  # A lone 1, or its minus, is easily lost.
        digits = {abs(value) % 10, abs(value + off_by) % 10}
        return len(self.readings) == 1 or digits not in _LOOK_ALIKE


@dataclass(frozen=True)
class Figures:
    page: int
    net: dict[str, Cell]
    gross: dict[str, Cell]
    """This and the corrections are empty if the assets are printed only net."""
    correction: dict[str, Cell]


@dataclass(frozen=True)
class _Fit:
    """A choice of readings that makes a sum come out, to within rounding."""

    whole: int
    parts: dict[str, int]
    weight: int

    @property
    def excess(self) -> int:
        return sum(self.parts.values()) - self.whole


def confirmed_rows(figures: Figures) -> dict[str, int]:
    """The totals, and each other row that is certain. Raises if the totals are not."""
    total = _total(figures)
    confirmed = dict.fromkeys(TOTALS, total)
    for name, cell in figures.net.items():
        exact = {fit.whole for fit in _net_fits(figures, name, cell.votes) if not fit.excess}
        # A row with no correction is one number printed twice, and would be misread twice.
        if len(exact) == 1 and any(figures.correction[name].votes):
            confirmed.setdefault(name, exact.pop())
    in_a_sum = set(TOTALS)
    for name in SUMS:
        if name not in in_a_sum:
            continue
        wholes = {confirmed[name]: 1} if name in confirmed else figures.net[name].votes
        fits = _sum_fits(figures, name, wholes, confirmed)
        if fits:
            in_a_sum |= fits[0].parts.keys()
            confirmed = _certain(figures, name, fits) | confirmed
    reported = (confirmed.keys() & in_a_sum) - {"accruals_within"}
    return {name: confirmed[name] for name in figures.net if name in reported}


def _total(figures: Figures) -> int:
    cells = assets, liabilities = [figures.net[name] for name in TOTALS]
    if not (assets.votes and liabilities.votes):
        raise Doubt("illegible", "A total cannot be read as a whole amount.", figures.page)
    balanced = [total for total in assets.votes if total in liabilities.votes]
    if not balanced:
        first, second = (next(iter(cell.votes)) for cell in cells)
        detail = f"Assets read as {first}, but equity and liabilities as {second}."
        raise Doubt("unbalanced", detail, figures.page)
    checks = {total: _checks(figures, total) for total in balanced}
    passing = {
        total: [fits[0] for fits in each.values()]
        for total, each in checks.items()
        if all(each.values())
    }
    if not passing:
        failed = next(what for what, fits in checks[balanced[0]].items() if not fits)
        raise Doubt("sums_differ", f"{failed} the total, {balanced[0]}.", figures.page)
    certain = [total for total, fits in passing.items() if _is_proven(cells, fits)]
    if len(certain) != 1:
        detail = f"The sums do not settle the total, which reads as {balanced[0]}."
        raise Doubt("sums_differ", detail, figures.page)
    return certain[0]


def _checks(figures: Figures, total: int) -> dict[str, list[_Fit]]:
    checks = {
        "The assets do not add up to": _sum_fits(figures, TOTALS[0], {total: 1}, {}),
        "Equity and liabilities do not add up to": _sum_fits(figures, TOTALS[1], {total: 1}, {}),
    }
    if figures.gross:
        checks["Brutto less korekce is not"] = _net_fits(figures, TOTALS[0], {total: 1})
    return checks


def _is_proven(totals: list[Cell], fits: list[_Fit]) -> bool:
    """By two exact sums of different numbers, or by one exact sum and a clear print."""
    exact = [fit for fit in fits if not fit.excess]
    if sum(sum(map(bool, fit.parts.values())) > 1 for fit in exact) >= 2:
        return True
    clear = all(cell.is_beyond_doubt(fit.excess) for cell in totals for fit in fits)
    return bool(exact) and clear and fits[0].whole > 0


def _certain(figures: Figures, name: str, fits: list[_Fit]) -> dict[str, int]:
    """The rows of one sum that are clear in print, or else the one way to make it exact."""
    best = fits[0]
    rivals = [fit for fit in fits if abs(fit.excess) <= abs(best.excess)]
    certain = {}
    for row, value in ({name: best.whole} | best.parts).items():
        disputed = any(({name: fit.whole} | fit.parts).get(row, value) != value for fit in rivals)
        cell = figures.net[row]
        is_clear = cell.is_beyond_doubt(best.excess if row == name else -best.excess)
        is_likeliest = cell.votes[value] == max(cell.votes.values())
        could_be_rounding = any(0 < abs(other - value) <= 2 for other in cell.votes)
        is_settled = not best.excess and not disputed and (is_likeliest or not could_be_rounding)
        if is_clear or is_settled:
            certain[row] = value
    return certain


def _net_fits(figures: Figures, name: str, wholes: dict[int, int]) -> list[_Fit]:
    if name not in figures.gross:
        return []
    less = {-abs(value): votes for value, votes in figures.correction[name].votes.items()}
    return _fits(wholes, {"gross": figures.gross[name].votes, "correction": less})


def _sum_fits(
    figures: Figures, name: str, wholes: dict[int, int], known: dict[str, int]
) -> list[_Fit]:
    for way in SUMS[name]:
        parts = {
            row: {known[row]: 1} if row in known else figures.net[row].votes
            for row in way
            if row in figures.net
        }
        without_accruals = {row: votes for row, votes in parts.items() if row not in ACCRUALS}
        choices = [_fits(wholes, each) for each in (parts, without_accruals) if each]
        if fitting := [fits for fits in choices if fits]:
            return min(fitting, key=lambda fits: abs(fits[0].excess))
    return []


def _fits(wholes: dict[int, int], parts: dict[str, dict[int, int]]) -> list[_Fit]:
    """The nearest first, and of those the most often read."""
    fits = []
    for (whole, votes), *chosen in product(wholes.items(), *(p.items() for p in parts.values())):
        values = [value for value, _ in chosen]
        rounding = 2 if sum(map(bool, values)) > 3 else 1
        if abs(sum(values) - whole) <= rounding:
            weight = votes * prod(each for _, each in chosen)
            fits.append(_Fit(whole, dict(zip(parts, values, strict=True)), weight))
    return sorted(fits, key=lambda fit: (abs(fit.excess), -fit.weight))
