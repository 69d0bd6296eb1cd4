"""A restore trusts no projection, and builds the register's again."""

from perdure.operator.backups import back_up
from perdure.operator.restores import restore
from perdure.store.database import change, fetch
from tests.conftest import _new_database
from tests.isir.conftest import Copy
from tests.isir.messages import CASE, entry, person, strike_off

OTHER = "INS 2/2025"
DAMAGE = [
    "DELETE FROM feed_terms",
    "UPDATE feed_records SET record = key",
    "UPDATE feed_generations SET state = (SELECT state FROM feeds)",
]


async def contents(copy):
    read = copy.site.engine.node.database.read
    return [
        await read(fetch("SELECT key, record FROM feed_records ORDER BY key")),
        await read(fetch("SELECT term, key FROM feed_terms ORDER BY term, key")),
        [await copy.lookup(each, full=True) for each in ("12343", "19", CASE, OTHER)],
    ]


async def test_a_restore_of_damaged_projections_ends_with_identical_ones(
    stored_copy, open_site, database, backend, request, tmp_path
):
    copy = stored_copy
    await copy.sync(person(ic="12343"), entry(), person("B", OTHER, ic="19"), strike_off(OTHER))
    before, asked = await contents(copy), list(copy.register.cursors)
    assert [each.answer for each in before[2]] == ["found", "not_found"] * 2
    for damage in DAMAGE:
        await copy.site.engine.node.database.write(change(damage))
    await back_up(database, tmp_path / "backup")

    result = await restore(tmp_path / "backup", new := _new_database(backend, request))

    assert [step for step in result.record.steps if not step.ok] == []
    assert await contents(Copy(await open_site(new), copy.register)) == before
    assert copy.register.cursors == asked
