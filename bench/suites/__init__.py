"""Each module has `SYSTEMS`, `WORKLOADS` and `run(plan)`, which returns Markdown.

Its `EXTRAS` are the systems and workloads that decide no target, and run only when asked for.
"""
