"""Chooses among the tiers of a cascade, from the evidence that each task has given."""
