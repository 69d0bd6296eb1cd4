"""Whether all is well."""

from perdure.server.console.routing import View, Visit, page


@page("")
async def overview(visit: Visit) -> View:
    return View("overview.html")
