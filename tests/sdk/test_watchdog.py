import threading

import pytest

from perdure.sdk.watchdog import NeverYields, Watchdog


def spin():
    while True:
        pass


def test_watchdogs_share_a_thread_which_lasts_until_the_last_stops():
    for _ in range(2):  # A later one gets a new thread.
        before = set(threading.enumerate())
        *others, last = watchdogs = [Watchdog(0.0625) for _ in range(50)]
        for watchdog in watchdogs:
            watchdog.start()
        [thread] = [t for t in set(threading.enumerate()) - before if t.name == "perdure-watchdog"]
        for watchdog in others:
            watchdog.stop()
        with pytest.raises(NeverYields, match="spin"):
            last.watch(spin)
        last.stop()
        thread.join(30)
        assert not thread.is_alive()
