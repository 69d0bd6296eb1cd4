"""Evidence for the docs' promises: faults under load, and one checker that judges them all."""
