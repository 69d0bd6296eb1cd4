"""An event of the register. The replica holds its fields as JSON, named and spelt as they came."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct, field

# The register's messages about itself belong to this case.
SYSTEM_CASE = "INS -1/-1"
STRIKE_OFF = "636"

_PRAGUE = ZoneInfo("Europe/Prague")
_STRUCK_OFF_ON = re.compile(r"<datumVyskrtnuti>\s*\d")
_DOCUMENT_ID = re.compile(r"[?&]idDokument=(\d{1,18})(?:&|$)", re.ASCII)


class Event(Struct, frozen=True, gc=False):
    id: int
    created_at: datetime = field(name="datumZalozeniUdalosti")
    # These can go backwards. Only IDs give the order.
    published_at: datetime = field(name="datumZverejneniUdalosti")
    case: str = field(name="spisovaZnacka")
    type: str = field(name="typUdalosti")
    description: str = field(name="popisUdalosti")
    document_url: str = field(name="dokumentUrl", default="")
    section: str = field(name="oddil", default="")
    number: int | None = field(name="cisloVOddilu", default=None)
    note: str = field(name="poznamka", default="")

    @property
    def published(self) -> datetime:
        """The schema lets a time leave out its offset."""
        moment = self.published_at
        return moment if moment.tzinfo else moment.replace(tzinfo=_PRAGUE)

    @property
    def strikes_off(self) -> bool:
        """Under § 425 of the Insolvency Act. Either sign will do, even in an unreadable note."""
        if self.type == STRIKE_OFF:
            return True
        return "Vyskrtnuti" in self.note and _STRUCK_OFF_ON.search(self.note) is not None

    @property
    def document_id(self) -> int | None:
        """All that is taken from the URL: its host is not ours to trust."""
        found = _DOCUMENT_ID.search(self.document_url)
        return int(found[1]) if found else None


decode = msgspec.json.Decoder(Event, strict=False).decode
