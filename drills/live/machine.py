"""What drills borrow from the machine: a network, a small disk, wrong clocks, and old code.

The first two are only for a drill that runs under `ISOLATION`. Nothing that it makes there can be
seen from outside, or outlives its processes.
"""

import errno
import os
import shutil
import subprocess
from pathlib import Path

from drills.live.site import PYTHON
from perdure.store import schema
from tests.harness import Postgres, missing
from tests.harness.process import ROOT

ISOLATION = ("unshare", "--net", "--mount")
MIGRATIONS = "src/perdure/store/migrations/"
NOBODYS_MAC = "02:00:00:00:00:01"


def run(*command: object, **options) -> str:
    """Without the program or the right, the drill cannot be run here."""
    name, *arguments = map(str, command)
    program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not program:
        missing(f"{name} is not installed")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    if done.returncode:
        missing(f"`{name} {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def raise_loopback() -> None:
    """In a new network namespace it begins down."""
    run("ip", "link", "set", "lo", "up")


class Wiring:
    """A further network namespace, and a cable to it for each node."""

    def __init__(self, folder: Path) -> None:
        raise_loopback()
        (namespace := folder / "network").touch()
        run("unshare", f"--net={namespace}", "true")
        self.enter = ("nsenter", f"--net={namespace}")
        run(*self.enter, "ip", "link", "set", "lo", "up")
        for cable in range(2):
            name = f"cable{cable}"
            run(*f"ip link add name {name} type veth peer name {name} netns".split(), namespace)
            for ip, own, _ in self._ends(cable):
                run(*ip, "address", "add", f"{own}/30", "dev", name)
                run(*ip, "link", "set", name, "up")

    @staticmethod
    def far_end(cable: int) -> str:
        return f"10.0.{cable}.2"

    def cut(self, cable: int) -> None:
        """Packets vanish in both directions, and neither end is told."""
        for ip, _, peer in self._ends(cable):
            run(*ip, "neighbour", "replace", peer, "lladdr", NOBODYS_MAC, "dev", f"cable{cable}")

    def mend(self, cable: int) -> None:
        for ip, _, peer in self._ends(cable):
            run(*ip, "neighbour", "delete", peer, "dev", f"cable{cable}")

    def _ends(self, cable: int) -> list[tuple[tuple[str, ...], str, str]]:
        near, far = f"10.0.{cable}.1", self.far_end(cable)
        return [(("ip",), near, far), ((*self.enter, "ip"), far, near)]


class FarPostgres(Postgres):
    """At the far end of the cables."""

    host = Wiring.far_end(0)

    def __init__(self, wiring: Wiring) -> None:
        super().__init__()
        self._enter = wiring.enter

    def url_by(self, cable: int) -> str:
        return self.url().replace(self.host, Wiring.far_end(cable))

    def _launch(self, command, **options):
        (self._home / "data/pg_hba.conf").write_text("host all all samenet trust\n")
        account = [f"--setuid={self._account['user']}", f"--setgid={self._account['group']}"]
        return subprocess.Popen([*self._enter, *account, *command, "-h", "0.0.0.0"], **options)


class Disk:
    MEGABYTES = 160

    def __init__(self, folder: Path) -> None:
        raise_loopback()
        self.path = folder / "disk"
        self.path.mkdir()
        run("mount", "-t", "tmpfs", "-o", f"size={self.MEGABYTES}m", "drill", self.path)
        self._ballast = self.path / "ballast"

    def fill(self) -> None:
        with self._ballast.open("ab", buffering=0) as ballast:
            try:
                for _ in range(self.MEGABYTES + 1):
                    ballast.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self) -> None:
        self._ballast.unlink()


class Clock:
    """The wall clock of the processes that `python` starts, which can be set as they run."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.set(0)
        # Not run through `faketime` itself, which would stand between a process and its signals.
        library = run("faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD")
        settings = [f"FAKETIME_TIMESTAMP_FILE={file}", "FAKETIME_CACHE_DURATION=1"]
        settings += [f"LD_PRELOAD={library}", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
        settings.append("FAKETIME_FORCE_MONOTONIC_FIX=0")  # It would cut timed waits short.
        self.python = ("env", *settings, *PYTHON)

    def set(self, ahead_s: int) -> None:
        (draft := self._file.with_suffix(".new")).write_text(f"{ahead_s:+}\n")
        draft.replace(self._file)


def last_commit_with_an_older_schema() -> str:
    def git(*arguments: str) -> list[str]:
        return run("git", *arguments, cwd=ROOT).split()

    for change in git("log", "--format=%H", "--diff-filter=A", "--", MIGRATIONS):
        for before in git("log", "-1", "--format=%p", change)[:1]:
            files = git("ls-tree", "--name-only", before, MIGRATIONS, "src/perdure/cli/worker.py")
            if "src/perdure/cli/worker.py" in files and len(files) - 1 < schema.latest():
                return before
    return missing("git's history has no commit with an older schema and the embedded SDK")


def python_of(commit: str, folder: Path) -> tuple[str, ...]:
    """A Python that imports Perdure as it was at `commit`."""
    run("git", "archive", f"--output={folder / 'old.tar'}", commit, "src", cwd=ROOT)
    run("tar", "-xf", "old.tar", cwd=folder)
    return ("env", f"PYTHONPATH={folder / 'src'}", *PYTHON)
