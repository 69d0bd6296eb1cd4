import asyncio
import threading

from perdure.store import open_database
from perdure.store.database import fetch

# Hours of work, unless it is interrupted.
ENDLESS = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e11)"
    " SELECT count(*) FROM n"
)


async def test_a_search_whose_caller_left_does_not_hold_up_the_next(tmp_path):
    database = await open_database(tmp_path / "perdure.db")
    begun = threading.Event()
    database._searcher.sqlite.set_progress_handler(begun.set, 100_000)
    abandoned = asyncio.create_task(database.search(fetch(ENDLESS)))
    await asyncio.to_thread(begun.wait)
    abandoned.cancel()
    assert await database.search(fetch("SELECT 1")) == [(1,)]
    await database.close()
