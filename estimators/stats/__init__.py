"""Intervals, frontiers and metrics."""
