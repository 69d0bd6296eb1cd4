"""`perdure audit`."""

from json import loads
from typing import Annotated

from cyclopts import Parameter, validators

from perdure.cli.databases import on_database
from perdure.cli.options import Db, Json
from perdure.cli.printing import print_json, print_table, timestamp
from perdure.cli.targets import DEFAULT_DB
lazy from perdure.store.audit import newest


def audit(
    *,
    db: Db = DEFAULT_DB,
    namespace: str | None = None,
    target: str | None = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gt=0, lte=1_000_000))] = 50,
    json: Json = False,
) -> None:
    """Show operators' latest actions, oldest first: who did what to which target, and the outcome.

    Parameters
    ----------
    namespace
        Only the actions in this namespace.
    target
        Only those on this workflow ID, schedule, batch, deployment, queue, namespace or token.
    limit
        How many to show.
    """
    plan = newest(limit, namespace=namespace, target=target)
    records, details = [], []
    for entry in on_database(db, lambda database: database.search(plan)):
        told = ("actor", "action", "namespace", "target", "outcome")
        records.append({"time": timestamp(entry.at), **{key: getattr(entry, key) for key in told}})
        details.append(loads(entry.details))
    pairs = zip(records, details, strict=True)
    if json:
        print_json([{**record, "details": facts} for record, facts in pairs])
    else:
        rows = [{**record, "reason": facts.get("reason")} for record, facts in pairs]
        print_table(rows, "No such action is recorded.")
