"""Schedules: rows that start workflows at the times of a spec.

A time that has come, a trigger and each time of a backfill become an *action*, which moves
through three lists of the `Schedule`:

    waiting --overlap policy--> starting --the run exists--> running --its chain closed--> gone

A schedule and a workflow never share a commit. What makes a time fire exactly once is that the
cursor passes it in the commit that creates its action, that an action stays in `starting` until
the outcome of its start is recorded, and that the start is idempotent. After a crash, any process
repeats whatever is in `starting`.

`specs` reads a spec and `timetable` finds its times. `edits` are what callers do, `arrivals` turn
times into actions, and `firing` moves those on. `launches` are the rules on the workflow's side.
"""
