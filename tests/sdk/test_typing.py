import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import perdure
from tests.harness import missing

SAMPLE = Path(__file__).with_name("call_sites.py")
WRONG = {
    number
    for number, line in enumerate(SAMPLE.read_text().splitlines(), 1)
    if line.endswith("# wrong")
}
# What lies under the SDK is in none of its signatures, and takes most of the time to analyse.
MYPY_SETTINGS = """
[mypy]
strict = True
follow_imports = silent
[mypy-temporalio.*,google.*,pydantic.*,perdure.engine.*,perdure.server.*,perdure.store.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def check(*command):
    done = subprocess.run([sys.executable, "-m", *command, SAMPLE], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def test_mypy_checks_arguments_and_results_at_the_call_site(tmp_path):
    (settings := tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    report = check("mypy", "--config-file", settings, "--cache-dir", os.devnull)
    flagged = {int(line) for line in re.findall(r"call_sites\.py:(\d+): error", report)}
    assert flagged == WRONG, report


def test_pyright_checks_arguments_and_results_at_the_call_site():
    if not shutil.which("node"):  # The launcher would download one.
        missing("Node.js is not installed")
    # With --outputjson, the launcher does not look for a newer release.
    report = check("pyright", "--outputjson", "--pythonpath", sys.executable)
    findings = json.loads(report)["generalDiagnostics"]
    flagged = {
        each["range"]["start"]["line"] + 1 for each in findings if each["severity"] == "error"
    }
    assert flagged == WRONG, report


async def test_every_method_of_a_client_has_a_signature_at_run_time():
    """Annotations are evaluated late, when a method named `list` hides the built-in."""
    async with perdure.connect(":memory:") as client:
        for part in (client, client.namespaces, client.schedules):
            for _, method in inspect.getmembers(type(part), inspect.isfunction):
                inspect.signature(method)
