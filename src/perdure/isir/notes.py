"""`poznamka`: the XML document inside an event, which says what changed.

Its schema has had a dozen versions and its code lists are open, so unknown elements and values
pass. A field that an event leaves out is `None`: it says nothing of what was known before.
"""

from functools import lru_cache

from msgspec import Struct

from perdure.isir import markup
from perdure.isir.markup import Element, Unreadable
from perdure.isir.records import Address

_ROOT = "{http://www.cca.cz/isir/poznamka}udalost"
_LONGEST_KEPT = 2000

type Fields = dict[object, str | None]


class Person(Struct, frozen=True, gc=False):
    # Unique only within a court. It spells out the name and the date of birth.
    id: str
    role: str
    name: str | None
    first_name: str | None
    kind: str | None
    ico: str | None
    birth_number: str | None
    born_on: str | None
    removed_on: str | None
    addresses: tuple[Address, ...]


class Note(Struct, frozen=True, gc=False):
    court: str | None = None
    state: str | None = None
    case_cancelled_on: str | None = None
    entry_cancelled_on: str | None = None
    final_on: str | None = None
    is_side_document: bool = False
    persons: tuple[Person, ...] = ()


def read_note(text: str) -> Note:
    # Most say only the court, the state and a few flags, and a third of those on persons repeat.
    return _read(text) if len(text) > _LONGEST_KEPT else _read_once(text)


def _read(text: str) -> Note:
    if not (text := text.strip()):
        return Note()
    root = markup.parse_text(text, "its note")
    if root.tag != _ROOT:
        raise Unreadable("its note is not an udalost")
    fields: Fields = {}
    persons = []
    for child in root:
        if (tag := child.tag) == "osoba":
            persons.append(_person(child))
        elif tag == "vec":
            fields |= _fields(child)
        else:
            fields[tag] = child.text
    get = fields.get
    return Note(
        court=get("idOsobyPuvodce"),
        state=get("druhStavRizeni"),
        case_cancelled_on=_day(get("datumVecZrusena")),
        entry_cancelled_on=_day(get("datumUdalostZrusena")),
        final_on=_day(get("datumPravniMoci")),
        is_side_document=get("priznakAnVedlejsiDokument") == "T",
        persons=tuple(persons),
    )


_read_once = lru_cache(maxsize=4096)(_read)


def _person(element: Element) -> Person:
    fields = _fields(element)
    get = fields.get
    if not (person_id := get("idOsoby")) or not (role := get("druhRoleVRizeni")):
        # To pass over this one could be to lose a debtor.
        raise Unreadable("its note has a person with no ID or no role")
    addresses: tuple[Address, ...] = ()
    if "adresa" in fields:
        addresses = tuple([_address(each) for each in element.iterchildren("adresa") if len(each)])
    return Person(
        id=person_id,
        role=role,
        name=get("nazevOsoby"),
        first_name=get("jmeno"),
        kind=get("druhOsoby"),
        ico=get("ic"),
        birth_number=get("rc"),
        born_on=_day(get("datumNarozeni")),
        removed_on=_day(get("datumOsobaVeVeciZrusena")),
        addresses=addresses,
    )


def _address(element: Element) -> Address:
    get = _fields(element).get
    return Address(
        id=get("idAdresy") or "",
        kind=get("druhAdresy"),
        street=get("ulice"),
        house_number=get("cisloPopisne"),
        town=get("mesto"),
        postcode=get("psc"),
        since=_day(get("datumPobytOd")),
        until=_day(get("datumPobytDo")),
    )


def _fields(element: Element) -> Fields:
    return {child.tag: child.text for child in element}


def _day(text: str | None) -> str | None:
    """Dates come as 2017-07-12+02:00, whose offset `fromisoformat` would take for a time."""
    return text.strip()[:10] or None if text else None
