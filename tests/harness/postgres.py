"""A private PostgreSQL cluster, with its durability settings left on."""

import asyncio
import glob
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import asyncpg

from perdure.store import open_database
from tests.harness.machine import free_port, missing
from tests.harness.process import Started

# Debian and Homebrew keep the server's programs off PATH.
INSTALL_PLACES = [
    "/usr/lib/postgresql/*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
]
START_SECONDS = 60


class Postgres(Started):
    """A cluster on a free loopback port. Leaving the `with` block removes it."""

    host = "127.0.0.1"

    def __init__(self, within=None):
        self._programs = _find_programs()
        self._account = _unprivileged_account()
        # Not under pytest's directory, which only its owner may enter.
        self._home = Path(tempfile.mkdtemp(prefix="perdure-postgres-", dir=within))
        self._process = None
        self.port = None

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._home)

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process.poll() is None

    @property
    def log(self):
        return (self._home / "log").read_text()

    def url(self, database="postgres"):
        return f"postgresql://perdure@{self.host}:{self.port}/{database}"

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def create_migrated_database(self):
        """Like `create_database`, with Perdure's tables, which are quicker to copy than to make."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {self._template}")
        return self.url(name)

    @cached_property
    def _template(self):
        async def migrate():
            await (await open_database(self.url("migrated"))).close()

        self.execute("CREATE DATABASE migrated")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, migrate()).result()
        return "migrated"

    def execute(self, statement, url=None):
        """Run one statement and return its rows. Works with or without a running event loop."""

        async def fetch():
            connection = await asyncpg.connect(url or self.url())
            try:
                return await connection.fetch(statement)
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, fetch()).result()

    def start(self):
        """Start, on the same port as before if there was one, and wait for connections."""
        self.port = self.port or free_port()
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port), "-k", ""]
        with (self._home / "log").open("ab") as output:
            self._process = self._launch(command, cwd=self._home, stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                self.execute("SELECT 1")
                return
            except OSError, asyncpg.CannotConnectNowError:
                if not self.is_running or time.monotonic() > deadline:
                    raise RuntimeError(f"PostgreSQL did not start:\n{self.log}") from None
                time.sleep(0.02)

    def crash(self):
        """Stop without a checkpoint, so that the next start has to recover."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def _launch(self, command, **options):
        return subprocess.Popen([*command, "-h", self.host], **options, **self._account)

    def _initialise(self):
        if self._account:
            os.chown(self._home, self._account["user"], self._account["group"])
        # --no-sync spares only initdb's own flush; the server still syncs every commit.
        options = ["-D", "data", "-U", "perdure", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run(
            [self._programs / "initdb", *options, "--no-sync"],
            cwd=self._home,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._account,
        )


class Standby(Postgres):
    """A streaming copy of another cluster."""

    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def promote(self):
        # Not by `pg_promote()`, which the last of the recovery may cancel like any other query.
        command = [self._programs / "pg_ctl", "promote", "-D", "data", "--wait", "--silent"]
        subprocess.run(command, cwd=self._home, check=True, **self._account)

    def _initialise(self):
        if self._account:
            os.chown(self._home, self._account["user"], self._account["group"])
        options = ["-D", "data", "-d", self._primary.url(), "-R", "-c", "fast", "--no-sync"]
        command = [self._programs / "pg_basebackup", *options]
        subprocess.run(command, cwd=self._home, check=True, **self._account)


def _find_programs():
    places = [place for pattern in INSTALL_PLACES for place in sorted(glob.glob(pattern))[::-1]]
    server = shutil.which("postgres", path=os.pathsep.join([*os.get_exec_path(), *places]))
    if not server:
        missing("PostgreSQL's server is not installed")
    return Path(server).resolve().parent


def _unprivileged_account():
    """Arguments for `subprocess`, since PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
