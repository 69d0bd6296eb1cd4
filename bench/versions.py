"""The releases of the peers and libraries behind a run's figures."""

import re
import subprocess
from collections.abc import Collection
from importlib.metadata import version

import apsw

from bench import systems


def of(names: Collection[str]) -> str:
    def used(word: str) -> bool:
        return any(word in name for name in names)

    found = [f"SQLite {apsw.sqlitelibversion()}", f"`temporalio` {version('temporalio')}"]
    if used("postgres") or used("node"):
        found.append(
            f"PostgreSQL {systems.cluster().execute('SHOW server_version')[0][0].split()[0]}"
        )
    if used("temporal"):
        found.append("Temporal " + _printed("temporal", r"Server ([\d.]+)"))
    if used("dbos"):
        found.append(f"DBOS {version('dbos')}")
    if used("restate"):
        server = _printed("restate-server", r"(\d[\d.]+)")
        found.append(f"Restate {server} with `restate-sdk` {version('restate-sdk')}")
    return ", ".join(found) + "."


def _printed(program: str, pattern: str) -> str:
    text = subprocess.check_output([systems.program(program), "--version"], text=True)
    return re.findall(pattern, text)[0]
