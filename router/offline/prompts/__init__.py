"""Reads the prompt files that people have."""
