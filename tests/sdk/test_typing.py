import json
import re
import subprocess
import sys
from pathlib import Path

SAMPLE = Path(__file__).with_name("call_sites.py")
WRONG = {
    number
    for number, line in enumerate(SAMPLE.read_text().splitlines(), 1)
    if line.endswith("# wrong")
}


def check(*command):
    done = subprocess.run([sys.executable, "-m", *command, SAMPLE], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def test_mypy_checks_arguments_and_results_at_the_call_site():
    report = check("mypy", "--strict", "--follow-imports=silent")
    flagged = {int(line) for line in re.findall(r"call_sites\.py:(\d+): error", report)}
    assert flagged == WRONG, report


def test_pyright_checks_arguments_and_results_at_the_call_site():
    # With --outputjson, the launcher does not look for a newer release.
    report = check("pyright", "--outputjson", "--pythonpath", sys.executable)
    findings = json.loads(report)["generalDiagnostics"]
    flagged = {
        each["range"]["start"]["line"] + 1 for each in findings if each["severity"] == "error"
    }
    assert flagged == WRONG, report
