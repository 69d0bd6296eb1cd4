"""A made-up stretch of the insolvency register, in the proportions of its recorded replies.

Over a third of the events are about persons, and most of the others have a document. Thousands of
cases are open at once, and each gets its events a few at a time.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count

from tests.isir.messages import event, note, tags

OPEN_CASES = 5000
COURTS = [f"KSVZOR{number}" for number in range(15)]
STATES = ["NEVYRIZENA", "ÚPADEK", "ODDLUŽENÍ", "VYRIZENA", "PRAVOMOCNA", "ODSKRTNUTA"]
START = datetime.fromisoformat("2020-01-01T08:00:00+01:00")


@dataclass
class Case:
    serial: int
    stage: int = 0
    entries: int = 0
    claims: int = 0
    number: str = field(init=False)
    court: str = field(init=False)

    def __post_init__(self) -> None:
        self.number = f"INS {self.serial % 30_000 + 1}/{2020 + self.serial // 30_000}"
        self.court = COURTS[self.serial % len(COURTS)]

    @property
    def ico(self) -> str:
        return f"{(self.serial + 1) * 7919 % 10**7:08}"


class Generator:
    def __init__(self) -> None:
        self._random = random.Random(8)
        self._serials = count()
        self._documents = count(1)
        self._now = START
        self.open: list[Case] = []

    def __iter__(self) -> Iterator[str]:
        chance = self._random
        while True:
            self._now += timedelta(seconds=chance.randrange(40))
            if not self.open or (len(self.open) < OPEN_CASES and chance.random() < 0.1):
                self.open.append(case := Case(next(self._serials)))
                yield from (self._debtor(case), self._debtor(case, moved=True), self._entry(case))
                continue
            case = self.open[place := chance.randrange(len(self.open))]
            for _ in range(chance.randint(1, 5)):
                yield self._next(case)
            if case.stage == len(STATES) - 1:
                del self.open[place]
                yield self._entry(case, 636, datumVyskrtnuti=self._today)

    @property
    def _today(self) -> str:
        return f"{self._now:%Y-%m-%d}+01:00"

    def _next(self, case: Case) -> str:
        roll = self._random.random()
        if roll < 0.21:
            return self._debtor(case, moved=roll < 0.04)
        if roll < 0.35:
            return self._creditor(case)
        if roll < 0.38:
            case.stage = min(case.stage + 1, len(STATES) - 1)
        if roll < 0.85:
            return self._entry(case, self._random.randrange(5, 600))
        if roll < 0.88:
            return self._entry(case, again=True, datumPravniMoci=self._today)
        corrected = self._today if roll < 0.95 else None
        return self._entry(case, again=True, datumZverejneniOpraveneUdalosti=corrected)

    def _entry(self, case: Case, kind: int = 5, *, again: bool = False, **dates: str | None) -> str:
        case.entries += not again
        says = {"vec": tags(druhStavRizeni=STATES[case.stage]), **_flags(side=again), **dates}
        document = None if "datumPravniMoci" in dates else next(self._documents)
        about = "Usnesení o\xa0schválení zprávy správce"
        return self._event(case, kind, says, about, document=document, place=("B", case.entries))

    def _debtor(self, case: Case, *, moved: bool = False) -> str:
        address = tags(
            druhAdresy="TRVALÁ",
            datumPobytOd=self._today,
            mesto="Vzorov",
            ulice="Smyšlená",
            cisloPopisne=case.serial % 900,
            psc="000 07",
            idAdresy=case.serial,
        )
        person = tags(
            idOsoby=f"VZOR{case.serial} TEST010100  1",
            druhRoleVRizeni="DLUŽNÍK",
            nazevOsoby=f"Vzor{case.serial}",
            druhOsoby="PODNIKATEL",
            jmeno="Test",
            ic=case.ico,
            rc=f"{case.serial * 31 % 10**6:06}/{case.serial % 9973:04}",
            adresa=address if moved else None,
            datumNarozeni="1900-01-01+01:00",
        )
        return self._event(case, 2 if moved else 1, {"osoba": person}, "Změna osoby")

    def _creditor(self, case: Case) -> str:
        case.claims += 1
        firm = int(10 ** (self._random.random() * 5))  # A few lenders, and a long tail.
        key = f"VĚŘITEL {firm:08}  1"
        person = tags(
            idOsoby=key,
            druhRoleVRizeni="VĚŘITEL",
            nazevOsoby=f"Věřitel {firm}, a. s.",
            druhOsoby="P",
            druhPravniForma="a.s.",
            ic=90_000_000 + firm,
        )
        says = {"osoba": person, "druhOddilPrihl": f"P{case.claims}", "cisloOddiluPrihl": 1}
        about = "Zasílání údajů o změně osoby věřitele v přihlášce"
        return self._event(case, 625, {**says, "osobaVeritel": key, **_flags()}, about)

    def _event(self, case: Case, kind: int, says: dict, about: str, **more: object) -> str:
        at = self._now.isoformat(timespec="milliseconds")
        return event(kind, note(case.court, **says), case.number, about=about, at=at, **more)


def _flags(*, side: bool = False) -> dict[str, str]:
    return {
        "priznakAnVedlejsiUdalost": "F",
        "priznakAnVedlejsiDokument": "T" if side else "F",
        "priznakPlatnyVeritel": "F",
        "priznakMylnyZapisVeritelPohled": "F",
    }
