"""`python -m drills.simulation`: run seeds, and say how to repeat any that fails."""

import argparse
import os
import sys

from drills.simulation.story import simulate


def main() -> int:
    parser = argparse.ArgumentParser("python -m drills.simulation")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=5000, help="how many; default: %(default)s")
    parser.add_argument("--fingerprints", action="store_true", help="print one for each seed")
    options = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":  # It decides the order of every set of strings.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    failed = 0
    for seed in range(options.first, options.first + options.seeds):
        repeat = f"make simulate ARGS='--first {seed} --seeds 1'"
        try:
            outcome = simulate(seed)
        except BaseException as error:
            error.add_note(f"To repeat it: {repeat}")
            raise
        if options.fingerprints:
            print(seed, outcome.fingerprint)
        if outcome.findings:
            failed += 1
            print(f"Seed {seed} fails. To repeat it: {repeat}")
            for finding in outcome.findings:
                print("  {}: {}: {}".format(*finding), flush=True)
    print(f"{options.seeds - failed} of {options.seeds} seeds pass.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
