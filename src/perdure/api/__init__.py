"""What every layer agrees on: the errors, and the calls that an engine answers."""
