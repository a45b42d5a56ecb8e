"""Chooses among strategies from the outcomes of live traffic."""
