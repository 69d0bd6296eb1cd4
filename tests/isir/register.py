"""A register on loopback. It follows the schema, until a test tells it to misbehave."""

import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from lxml import etree

from tests.isir.messages import ENVELOPE, TYPES, entry, envelope, fault, reply, tags

SERVICE = "/isir_public_ws/IsirWsPublicService"
DOCUMENT = "/isir_public_ws/doc/Document"


class Answer(NamedTuple):
    body: bytes = b""
    status: int = 200
    headers: tuple = ()
    # Or "hang up", "cut" after half of the body, "stall", "trickle", or "unsized".
    manner: str = "whole"


def _error(code):
    return Answer(reply(status=tags(stav="CHYBA", kodChyby=code, popisChyby="Chyba")))


_GOOD = reply([(900, entry())])
_ENTITY = b'?><!DOCTYPE x [<!ENTITY ok "OK">]>'
_FILE = b'?><!DOCTYPE x [<!ENTITY ok SYSTEM "missing.txt">]>'
_HEADER = f'<S:Header><getIsirWsPublicDataResponse xmlns="{TYPES}"/></S:Header><S:Body>'.encode()

# Each way to fail, and what the error should say.
MISBEHAVIOURS = {
    **{code: (_error(code), code) for code in ("WS1", "WS2", "SERVER1")},
    "error with data": (Answer(reply([(900, entry())], tags(stav="CHYBA"))), "CHYBA"),
    "OK with a code": (Answer(reply(status=tags(stav="OK", kodChyby="WS2"))), "WS2"),
    "unknown status": (Answer(reply(status=tags(stav="ODSTÁVKA"))), "ODSTÁVKA"),
    "empty status": (Answer(reply(status="")), "status"),
    "two states": (Answer(reply(status=tags(stav="OK") + tags(stav="CHYBA"))), "CHYBA"),
    "no status": (Answer(reply([(900, entry())], None)), "status"),
    "fault": (Answer(fault("Out of order"), 500), "Out of order"),
    "fault with 200": (Answer(fault("Out of order")), "Out of order"),
    "data with 500": (Answer(_GOOD, 500), "HTTP 500"),
    "banned": (Answer(b"Slow down", 429), "HTTP 429"),
    "404": (Answer(status=404), "HTTP 404"),
    "204": (Answer(status=204), "HTTP 204"),
    "redirect": (Answer(status=307, headers=(("location", SERVICE),)), "HTTP 307"),
    "web page": (Answer(b"<html><body>Odstavka</body></html>"), "not a SOAP envelope"),
    "nothing": (Answer(), "not well-formed"),
    "half a reply": (Answer(_GOOD[:-40]), "not well-formed"),
    "wrong encoding": (Answer(_GOOD.decode().encode("cp1250")), "not well-formed"),
    "empty body": (Answer(envelope("")), "not a SOAP envelope"),
    "other namespace": (Answer(_GOOD.replace(TYPES.encode(), b"urn:x")), "is not a getIsir"),
    "entity": (Answer(reply(status="<stav>&ok;</stav>").replace(b"?>", _ENTITY)), "document type"),
    "file": (Answer(reply(status="<stav>&ok;</stav>").replace(b"?>", _FILE)), "document type"),
    "deep": (Answer(envelope("<a>" * 5000 + "</a>" * 5000)), "not well-formed"),
    "descending": (Answer(reply([(901, entry()), (900, entry())])), "out of order"),
    "one ID twice": (Answer(reply([(900, entry()), (900, entry(6))])), "out of order"),
    "huge ID": (Answer(reply([(2**63, entry())])), "out of range"),
    "ID in words": (Answer(reply([("sto", entry())])), r"\$.id"),
    "bad time": (Answer(reply([(900, entry(at="včera"))])), "datumZalozeniUdalosti"),
    "no case": (Answer(reply([(900, entry(case=None))])), "spisovaZnacka"),
    "field twice": (Answer(reply([(900, entry() + tags(oddil="B"))])), "not one event"),
    "nested": (Answer(reply([(900, entry(about="<b>x</b>"))])), "markup"),
    "nested twin": (Answer(reply([(900, entry(about="<oddil>B</oddil>"))])), "markup"),
    "entity in an event": (
        Answer(reply([(900, entry() + "&ok;")]).replace(b"?>", _ENTITY, 1)),
        "event 1 of the reply",
    ),
    "answer in the header": (Answer(_GOOD.replace(b"<S:Body>", _HEADER)), "more than one"),
    "nil": (Answer(reply().replace(b"<status>", b"<data/><status>")), "`id`"),
    "huge": (Answer(headers=(("content-length", str(1 << 40)),), manner="unsized"), "limit"),
    "cut": (Answer(_GOOD, manner="cut"), "no whole answer"),
    "hang up": (Answer(manner="hang up"), "no whole answer"),
}


class Register:
    def __init__(self):
        self.events = {}
        self.batch = 1000
        # By ID: a file, or the `Answer` to give.
        self.documents = {}
        # Answers to give to the next requests for events, in place of the true ones.
        self.next = deque()
        self.cursors = []
        self.downloads = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.register = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{SERVICE}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def publish(self, *events, gap=7):
        """Returns the last one's ID."""
        last = max(self.events, default=0)
        for event in events:
            last += gap
            self.events[last] = event
        return last

    def events_after(self, cursor):
        self.cursors.append(cursor)
        if self.next:
            return self.next.popleft()
        later = sorted(item for item in self.events.items() if item[0] > cursor)
        return Answer(reply(later[: self.batch]))

    def document(self, document_id):
        self.downloads.append(document_id)
        found = self.documents.get(document_id, Answer(status=404))
        return found if isinstance(found, Answer) else Answer(found)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = etree.fromstring(self.rfile.read(int(self.headers["content-length"])))
        path = f"{{{ENVELOPE}}}Body/{{{TYPES}}}getIsirWsPublicIdDataRequest/idPodnetu"
        cursor = request.findtext(path)
        is_soap = self.headers["soapaction"] == '""' and "text/xml" in self.headers["content-type"]
        if self.path == SERVICE and is_soap and cursor:
            self._give(self.server.register.events_after(int(cursor)))
        else:
            self._give(Answer(fault("Cannot find dispatch method"), 500))

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == DOCUMENT:
            self._give(self.server.register.document(int(parse_qs(url.query)["idDokument"][0])))
        else:
            self._give(Answer(status=400))

    def _give(self, answer):
        body, status, headers, manner = answer
        closing = self.server.register.closing
        if manner == "stall":
            closing.wait(60)
        if manner in ("stall", "hang up"):
            return
        with suppress(ConnectionError):
            self.send_response(status)
            sized = () if manner == "unsized" else [("content-length", str(len(body)))]
            for header in (*headers, *sized):
                self.send_header(*header)
            self.end_headers()
            while manner == "trickle" and body and not closing.wait(0.02):
                self.wfile.write(body[:1])
                body = body[1:]
            self.wfile.write(body[: len(body) // 2] if manner == "cut" else body)

    def log_message(self, *_):
        pass
