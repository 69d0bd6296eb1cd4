"""Spacing out Python's garbage collections, in a process that runs workflows.

A batch holds thousands of objects while it commits. By default Python collects several times in
each, takes what survives for long-lived, and so keeps walking the whole heap. That is a fifth of a
busy process's time, and frees nothing: a step leaves no cycles behind.
"""

import gc

# Any other first threshold is the application's own choice.
PYTHONS_OWN = 2000
YOUNG_OBJECTS = 20_000


def collect_less_often() -> None:
    if gc.get_threshold()[0] == PYTHONS_OWN:
        gc.set_threshold(YOUNG_OBJECTS)
