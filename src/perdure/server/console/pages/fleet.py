"""Workers and nodes."""

from perdure.operator.nodes import cluster_info, list_nodes
from perdure.server.console.routing import View, Visit, page


@page("nodes")
async def nodes(visit: Visit) -> View:
    return View("nodes.html", found=await visit.ask(list_nodes), info=await visit.ask(cluster_info))
