"""The console: pages rendered on the server, which read and act only through an `Operator`.

Every page is one step below `/waterline/` and every link is relative, so no code needs to know the
prefix that a host or a proxy puts in front. `routing.py` says how to add a page.
"""
