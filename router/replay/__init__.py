"""Runs strategies against recorded samples, and scores them."""
