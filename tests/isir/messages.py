"""Made-up events and replies, in the register's XML."""

from xml.sax.saxutils import escape

ENVELOPE = "http://schemas.xmlsoap.org/soap/envelope/"
TYPES = "http://isirpublicws.cca.cz/types/"
# Another host than the one that is asked, as may happen. Nothing must go there.
DOCUMENTS = "https://isir.invalid:8443/isir_public_ws/doc/Document?idDokument="
CASE = "INS 1/2024"
MOMENT = "2024-02-28T13:48:02.000+01:00"
OK = "<stav>OK</stav>"


def tags(**fields):
    return "".join(f"<{tag}>{text}</{tag}>" for tag, text in fields.items() if text is not None)


def note(court="KSVZOR", **fields):
    return (
        '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>'
        '<ns2:udalost xmlns:ns2="http://www.cca.cz/isir/poznamka"'
        ' xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" verzeXsd="1_11"'
        ' xsi:schemaLocation="https://isir.invalid:8443/isir_public_ws/xsd/poznamka_1_11.xsd">'
        f"{tags(idOsobyPuvodce=court, **fields)}</ns2:udalost>"
    )


def event(kind, text, case=CASE, *, about="Událost", at=MOMENT, document=None, place=(None, None)):
    """All of an event but its ID."""
    return tags(
        datumZalozeniUdalosti=at,
        datumZverejneniUdalosti=at,
        dokumentUrl=document and f"{DOCUMENTS}{document}",
        spisovaZnacka=case,
        typUdalosti=kind,
        popisUdalosti=about,
        oddil=place[0],
        cisloVOddilu=place[1],
        poznamka=text and escape(text),
    )


def entry(kind=5, place=("A", 1), case=CASE, *, state="NEVYRIZENA", says=None, **more):
    text = note(vec=tags(druhStavRizeni=state), **says or {})
    return event(kind, text, case, place=place, **more)


def person(key="VZOROVÁ 00012343  1", case=CASE, *, role="DLUŽNÍK", court="KSVZOR", **fields):
    text = note(court, osoba=tags(idOsoby=key, druhRoleVRizeni=role, **fields))
    return event(1, text, case, about="Změna osoby")


def strike_off(case=CASE):
    says = {"datumVyskrtnuti": "2024-02-28+01:00"}
    return entry(636, ("B", 99), case, state="ODSKRTNUTA", says=says)


def envelope(message, prefix="S"):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><{prefix}:Envelope xmlns:{prefix}="{ENVELOPE}">'
        f"<{prefix}:Body>{message}</{prefix}:Body></{prefix}:Envelope>"
    ).encode()


def reply(numbered=(), status=OK, prefix="ns2"):
    name = f"{prefix}:getIsirWsPublicDataResponse"
    data = "".join(f"<data><id>{number}</id>{rest}</data>" for number, rest in numbered)
    return envelope(f'<{name} xmlns:{prefix}="{TYPES}">{data}{tags(status=status)}</{name}>')


def fault(why):
    return envelope(f"<S:Fault>{tags(faultcode='S:Server', faultstring=why)}</S:Fault>")
