"""`perdure token`."""

import sys
from typing import Literal

from cyclopts import App

from perdure.cli.databases import on_database
from perdure.cli.options import Db, Flag, Json, Repeated
from perdure.cli.printing import Record, print_json, print_table, timestamp
from perdure.cli.targets import DEFAULT_DB
lazy from perdure.api.errors import InvalidArgument
lazy from perdure.core.credentials import Credential, Role, check_name
lazy from perdure.engine import credentials
lazy from perdure.engine.namespaces import DEFAULT
lazy from perdure.store import is_missing_file
lazy from perdure.store.credentials import load_all
lazy from perdure.store.database import Database
lazy from perdure.store.schema import Leave

app = App(name="token", help="Create, list and revoke the tokens that callers of a server present.")


@app.command
def create(
    name: str,
    *,
    role: Literal["reader", "client", "worker", "operator", "admin"],
    namespace: Repeated = (),
    all_namespaces: Flag = False,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Create a token and print its secret, once. From then on, the database's servers need tokens.

    Parameters
    ----------
    name
        Who will hold it. The audit trail shows this.
    role
        Each role may do all that the ones before it may.
    namespace
        Where it is valid; may be repeated. The default is `default`, or for an admin, everywhere.
    all_namespaces
        Make it valid in every namespace, later ones included.
    """
    if namespace and all_namespaces:
        raise InvalidArgument(
            "give --namespace or --all-namespaces, not both (check PERDURE_* variables too)"
        )
    check_name(name)  # Before the database is created.
    scope = namespace or (None if all_namespaces or role == "admin" else (DEFAULT,))
    new = " (a new database)" if is_missing_file(db) else ""

    async def work(database: Database) -> tuple[Credential, str, str]:
        return *await credentials.create(database, name, Role[role.upper()], scope), database.name

    # Only `default` is in a new database, so a token for another must mean an existing one.
    fits_new = {each.strip() for each in scope or ()} <= {DEFAULT}
    credential, secret, where = on_database(db, work, Leave.CREATE if fits_new else Leave.USE)
    print(
        f"Created the {role} token {credential.name!r} for {_scope(credential)} in {where}{new}.\n"
        "Its secret is shown only this once.",
        file=sys.stderr,
    )
    if json:
        print_json({**_record(credential), "secret": secret})
    else:
        print(secret)


@app.command(name="list")
def list_tokens(*, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """List every token, revoked ones included. Secrets are not stored, so none is shown."""
    found = on_database(db, lambda database: database.read(load_all()))
    if json:
        print_json([_record(each) for each in found])
    else:
        rows = [{**_record(each), "namespaces": _scope(each)} for each in found]
        print_table(rows, "There are no tokens, so a server on loopback admits anyone.")


@app.command
def revoke(token: str, /, *, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Revoke a token. Every server refuses it within 5 seconds.

    Parameters
    ----------
    token
        Its name, its ID or its secret.
    """
    revoked = on_database(db, lambda database: credentials.revoke(database, token))
    if json:
        print_json(_record(revoked))
    else:
        print(f"The token {revoked.name!r} ({revoked.id}) is revoked.")


def _record(credential: Credential) -> Record:
    return {
        "id": credential.id,
        "name": credential.name,
        "role": str(credential.role),
        "namespaces": None if credential.namespaces is None else sorted(credential.namespaces),
        "created_at": timestamp(credential.created_at),
        "revoked_at": credential.revoked_at and timestamp(credential.revoked_at),
    }


def _scope(credential: Credential) -> str:
    if credential.namespaces is None:
        return "all namespaces"
    return ", ".join(map(repr, sorted(credential.namespaces)))
