"""Traces from samples that another tool has already paid for."""
