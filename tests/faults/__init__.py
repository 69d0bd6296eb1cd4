"""What goes wrong in production: crashes, outages, races and odd input.

`FAULT_SCALE=10` makes the long tests ten times as long: more kills, workflows and seconds of
outage. `FAULT_SEED=N` varies the moments at which they strike.
"""

import os

SEED = int(os.environ.get("FAULT_SEED", "0"))


def scaled(amount):
    return amount * int(os.environ.get("FAULT_SCALE", "1"))
