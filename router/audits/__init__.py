"""Audits: the other side of a request, run after its reply."""
