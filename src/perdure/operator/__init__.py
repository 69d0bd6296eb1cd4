"""What operators read and do. `routes.py` lists it all, and `operations.py` says how."""
