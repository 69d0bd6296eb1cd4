"""The workloads, written once for each SDK.

Each module has `measure(target, workload, window)`, which runs in a process of its own.
"""
