"""The embedded Client and Worker: a client of Temporal's protocol that sees only a `Service`.

Callers use `client`, `handle` and `blocking`. A `worker` polls through `workflow_tasks` and
`activity_tasks`. A workflow's code lives in a `run`, on a private `loop`; what it asks for becomes
`steps`, which are sent as commands or, in replay, checked against history.
"""
