"""A long mixed load on real processes, the evidence that it leaves, and a verdict on that."""
