"""What a feed keeps beside its events: documents, and notes on what was read from them."""

import asyncio
import hashlib
import re
from dataclasses import dataclass

import msgspec

from perdure.api.errors import InvalidArgument, NotFound
from perdure.feeds import topics
from perdure.feeds.events import Corrupt
from perdure.feeds.home import OF_FEED, Home, encode, past
from perdure.feeds.reports import Document
from perdure.feeds.tables import KEY_BYTES
from perdure.store.database import Plan, change, fetch

DOCUMENT_BYTES = 64 << 20
NOTE_BYTES = 1 << 20
UNKNOWN_TYPE = "application/octet-stream"
_DIGEST = re.compile(r"[0-9a-f]{64}")
_MEDIA_TYPE = re.compile(r"[a-z]{1,30}/[a-z0-9.+-]{1,100}")


@dataclass(frozen=True, slots=True)
class Documents:
    """A document's name is the SHA-256 of its content."""

    _home: Home

    async def put(
        self, content: bytes, media_type: str = UNKNOWN_TYPE, *, about: str | None = None
    ) -> str:
        """Return its digest. Storing it again changes nothing, or mends a damaged copy."""
        if len(content) > DOCUMENT_BYTES:
            raise InvalidArgument(f"a document is at most {DOCUMENT_BYTES >> 20} MiB")
        if not _MEDIA_TYPE.fullmatch(media_type):
            raise InvalidArgument(f"{media_type!r} is not a media type such as application/pdf")
        document = Document(await asyncio.to_thread(digest_of, content), media_type, content)
        await self._home.node.database.write(insert(self._home, document, about))
        return document.digest

    async def get(self, digest: str) -> Document:
        """Raises `Corrupt` rather than return other bytes than were stored."""
        query = f"SELECT media_type, content FROM feed_documents WHERE {OF_FEED} AND digest = $3"
        query += f" AND {topics.shown('digest')}"
        rows = await self._home.node.database.read(fetch(query, *self._home.key, checked(digest)))
        if not rows:
            raise NotFound(f"the feed {self._home.feed!r} has no document {digest}")
        document = Document(digest, *rows[0])
        if await asyncio.to_thread(digest_of, document.content) != digest:
            raise Corrupt(f"the document {digest} is damaged; store it again or restore a backup")
        return document


@dataclass(frozen=True, slots=True)
class Notes:
    """Values that no replay could work out again, such as the figures read from a document."""

    _home: Home

    async def put(self, key: str, value: object) -> None:
        if len(key.encode()) > KEY_BYTES or len(note := encode(value)) > NOTE_BYTES:
            raise InvalidArgument(
                f"a note is at most {NOTE_BYTES >> 20} MiB, and its key {KEY_BYTES} bytes"
            )
        plan = change(
            "INSERT INTO feed_notes VALUES ($1, $2, $3, $4)"
            " ON CONFLICT (namespace_id, feed, key) DO UPDATE SET note = excluded.note",
            *(*self._home.key, key.encode(), note),
        )
        await self._home.node.database.write(plan)

    async def get[N](self, key: str, type: type[N]) -> N | None:
        return (await self._between(key.encode(), key.encode() + b"\0", type)).get(key)

    async def starting_with[N](self, prefix: str, type: type[N]) -> dict[str, N]:
        return await self._between(prefix.encode(), past(prefix.encode()), type)

    async def _between[N](self, least: bytes, bound: bytes, type: type[N]) -> dict[str, N]:
        plan = fetch(
            f"SELECT key, note FROM feed_notes WHERE {OF_FEED} AND key >= $3 AND key < $4"
            " ORDER BY key",
            *(*self._home.key, least, bound),
        )
        rows = await self._home.node.database.read(plan)
        return {key.decode(): msgspec.msgpack.decode(note, type=type) for key, note in rows}


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checked(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise InvalidArgument("a document's digest is 64 hexadecimal digits, in lower case")
    return digest


def insert(home: Home, document: Document, about: str | None = None) -> Plan[None]:
    yield from topics.tag(home, document.digest, about)
    yield from change(
        "INSERT INTO feed_documents VALUES ($1, $2, $3, $4, $5)"
        " ON CONFLICT (namespace_id, feed, digest) DO UPDATE SET content = excluded.content"
        " WHERE feed_documents.content <> excluded.content",
        *(*home.key, document.digest, document.media_type, document.content),
    )


def require(home: Home, digest: str) -> Plan[None]:
    query = f"SELECT 1 FROM feed_documents WHERE {OF_FEED} AND digest = $3"
    if not (yield from fetch(query, *home.key, checked(digest))):
        raise InvalidArgument(f"the feed {home.feed!r} has no document {digest}: store it first")
