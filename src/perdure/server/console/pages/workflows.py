"""The list of runs. All of its state is in the URL."""

from typing import cast

from perdure.api.errors import InvalidArgument
from perdure.operator import routes
from perdure.operator.reports.runs import Status
from perdure.operator.reports.runs import View as RunView
from perdure.operator.runs import listing
from perdure.server.console.routing import View, Visit, page

PAGE_RUNS = 40
# Reading this many to sort them takes about as long as the rest of the page.
SORTED_RUNS = 2000


@page("workflows")
async def workflows(visit: Visit) -> View:
    try:
        # The operation checks the three that are cast.
        found = await visit.ask(
            routes.list_runs,
            view=cast(RunView, visit["view"] or "active"),
            status=cast(Status | None, visit["status"] or None),
            sort=cast(listing.Sort | None, visit["sort"] or None),
            query=visit["query"],
            id_prefix=visit["id"].strip(),
            workflow_type=visit["type"].strip(),
            task_queue=visit["queue"].strip(),
            parent_run_id=visit["parent"],
            page_size=PAGE_RUNS,
            next_page_token=visit["page"] or None,
            sort_at_most=SORTED_RUNS,
        )
    except InvalidArgument as error:  # Shown beside what was typed.
        return View("workflows.html", 400, found=None, mistake=str(error))
    return View("workflows.html", found=found, mistake="", most=SORTED_RUNS)
