"""Drills on real processes: a site under load, a fault, the time to recover, and judgement."""
