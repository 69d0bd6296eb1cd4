"""The writes that an engine makes by itself at any moment, which a test's faults must pass by."""

from perdure.store import duties, nodes, tallies

_BOOKKEEPING = {plan.__code__ for plan in (nodes.save, tallies.add, tallies.trim)}


def is_chore(plan, *, renewals=True):
    return plan.gi_code in _BOOKKEEPING or (renewals and plan.gi_code is duties.replace.__code__)
