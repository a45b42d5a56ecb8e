"""Sampling prompts from an engine into traces."""
