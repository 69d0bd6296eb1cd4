"""Finding runs by filter, for the list calls and for anything else that acts on many runs.

    wanted = await search.parse(database, namespace, "ExecutionStatus = 'Running'")
    total = await search.count(database, namespace, wanted)
    runs, token = await search.page(database, namespace, wanted, 100, token)

A token may be stored, and used by any process. A `Filter` may also be built from `conditions`,
which needs no quoting: `Filter(all_of(OneOf(attribute, (value,)), ...))`.
"""

import asyncio
import zlib

import msgspec

from perdure.api.errors import InvalidArgument
from perdure.core import filters, limits
from perdure.core.attributes import BUILT_IN, Types
from perdure.core.conditions import Filter
from perdure.core.records import Namespace
from perdure.store import attributes as registry
from perdure.store.database import Database
from perdure.store.search import counts, pages
from perdure.store.search.pages import Found

# Reading more than this would hold up other calls for milliseconds.
LONG_FILTER_CHARACTERS = 2000

_decode_token = msgspec.msgpack.Decoder(tuple[int, list[object]]).decode


async def custom_types(database: Database, namespace: Namespace) -> Types:
    """Read afresh, as another process may have just changed them."""
    return (await database.read(registry.load([namespace.id])))[namespace.id]


async def parse(
    database: Database, namespace: Namespace, text: str, *allow: filters.Clause
) -> Filter:
    types = BUILT_IN
    if len(text) > LONG_FILTER_CHARACTERS:  # Its syntax is then remembered.
        await asyncio.to_thread(filters.names, text)
    if not filters.names(text) <= BUILT_IN.keys():
        types = {**await custom_types(database, namespace), **BUILT_IN}
    return filters.parse(text, types, allow=allow)


async def page(
    database: Database, namespace: Namespace, wanted: Filter, size: int, token: bytes = b""
) -> tuple[list[Found], bytes]:
    """Up to `size` runs, and the token of the next page, which is empty after the last."""
    if size < 0:
        raise InvalidArgument("the page size is negative")
    size = min(size or limits.PAGE_RUNS, limits.PAGE_RUNS)
    order = zlib.crc32(msgspec.msgpack.encode(wanted.order_by))
    after = _position(token, order) if token else None
    runs, last = await database.search(pages.read(namespace.id, wanted, size, after))
    return runs, b"" if last is None else msgspec.msgpack.encode((order, last))


async def count(database: Database, namespace: Namespace, wanted: Filter) -> int:
    [whole] = await database.search(counts.read(namespace.id, Filter(wanted.condition)))
    return whole.runs


async def is_narrow(database: Database, namespace: Namespace, wanted: Filter, most: int) -> bool:
    return await database.search(counts.is_narrow(namespace.id, wanted, most))


def _position(token: bytes, order: int) -> pages.Position:
    try:
        issued_for, position = _decode_token(token)
    except ValueError, RecursionError:
        raise InvalidArgument("next_page_token is malformed") from None
    if issued_for != order:
        raise InvalidArgument("next_page_token belongs to a list with another ORDER BY")
    return position
