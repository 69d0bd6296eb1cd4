"""The rules of one workflow: state and a request go in; events, changes and a reply come out.

Nothing here does I/O, reads a clock or draws a random number. Start with `workflow.py`.
"""
