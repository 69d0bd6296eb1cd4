"""What operators read of runs and do to them. `lookup.py` has what the operations share."""
