"""The cheapest drill, so that the drills' code stays alive. `make drills` runs them all."""

import os
import subprocess
import sys
import tempfile

from tests.harness.process import ROOT
from tests.harness.programs import Balancer, Redis


def test_one_drill_passes_and_one_that_cannot_run_does_not(postgres):
    Balancer([]), Redis()  # Without their programs, this is skipped.
    command = [sys.executable, "-m", "drills.live", "duplicate-completion", "upgrade"]
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o711)
        done = subprocess.run(
            [*command, "--upgrade-from", "no-such-commit"],
            cwd=ROOT,
            env=os.environ | {"TMPDIR": scratch},
            capture_output=True,
            text=True,
        )
        assert "duplicate-completion: passed" in done.stdout, done.stdout + done.stderr
        assert "upgrade: NOT RUN" in done.stdout
        assert done.returncode == 1
        assert not os.listdir(scratch)
