"""What operators read and do. Start at `operations.py`."""
