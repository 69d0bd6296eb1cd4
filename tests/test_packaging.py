"""Perdure installs the ordinary ways, with only its declared dependencies, and then serves."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.harness import Server, missing
from tests.workflows.commands import complete
from tests.workflows.wire import Wire

CHECKOUT = Path(__file__).parents[1]
PINS = ["--constraint", CHECKOUT / "requirements-dev.txt"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, CHECKOUT)
    [wheel] = directory.glob("*.whl")
    return wheel


@pytest.fixture
def git_url(tmp_path):
    """A repository of the checkout as it is now, so that uncommitted work is what gets tested."""
    if not shutil.which("git"):
        missing("git is not installed")
    repository = tmp_path / "perdure.git"
    run("git", "init", "--bare", "--initial-branch=main", repository)
    git = ["git", "--git-dir", repository, "--work-tree", CHECKOUT]
    environment = {"PATH": os.environ["PATH"]}  # No hooks, signing or other settings of the user's.
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run(*git, "add", "--all", cwd=CHECKOUT, env=environment)
    run(*git, *author, "commit", "--message=Snapshot", env=environment)
    return f"git+{repository.as_uri()}"


@pytest.fixture
def installed(request, tmp_path, monkeypatch):
    """A new virtual environment's `bin`, with Perdure from the source that the parameter names."""
    source, home = request.getfixturevalue(request.param), tmp_path / "venv"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python"]
    run(*pip, "install", "--no-compile", *PINS, source)
    yield home / "bin"
    shutil.rmtree(home)


def test_the_wheel_is_typed_and_licensed_and_holds_only_the_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = archive.namelist()
        [licence] = [file for file in files if file.endswith(".dist-info/licenses/LICENSE")]
        assert archive.read(licence).startswith(b"MIT License")

    assert "perdure/py.typed" in files
    pages = (CHECKOUT / "src").glob("perdure/server/console/[st]*/*")
    shipped = {file for file in files if re.search("/console/(static|templates)/", file)}
    assert shipped == {str(page.relative_to(CHECKOUT / "src")) for page in pages} != set()
    assert {file.split("/")[0] for file in files} == {"perdure", licence.split("/")[0]}


@pytest.mark.parametrize("installed", ["wheel", "git_url"], indirect=True)
async def test_an_install_serves_from_outside_the_checkout(installed, queue):
    location = run(installed / "python", "-c", "import perdure; print(perdure.__file__)")
    assert Path(location).is_relative_to(installed.parent)

    with Server("perdure.db", program=[installed / "perdure"]) as server:
        workflow = await Wire(await server.connect(), queue).begin(complete())

        assert await workflow.status() == "COMPLETED"
        # An upgrade in place takes the metadata away from under a running server.
        [metadata] = installed.parent.glob("lib/*/site-packages/perdure-*.dist-info")
        shutil.rmtree(metadata)
        info = httpx.get(f"http://{server.address}/api/cluster/info", trust_env=False).json()
        assert metadata.name == f"perdure-{info['version']}.dist-info"
        assert server.stop() == 0
