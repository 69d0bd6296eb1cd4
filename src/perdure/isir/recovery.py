"""The register's code comes with Perdure, so a restore builds its projection there and then."""

from perdure.engine import Engine
from perdure.feeds import Stopped, poller
from perdure.feeds.recovery import every_home
from perdure.isir import extra, records
from perdure.operator.recovery import Part, register
lazy from perdure.isir.builtin import feed


async def rebuild(engine: Engine) -> str:
    homes = [home for home in await every_home(engine) if home.feed == records.FEED]
    if not homes:
        return "there is no copy of the register"
    if extra.missing():
        return "the next `perdure isir sync` builds its projection: that needs perdure[isir]"
    stops = []
    for home in homes:
        try:
            await poller.replay(feed, home, [])
        except Stopped as error:  # As it had in the old database.
            stops.append(str(error))
    return "; ".join(stops) or "its projection has been built again from the replica"


register(Part(name="isir", verify=rebuild))
