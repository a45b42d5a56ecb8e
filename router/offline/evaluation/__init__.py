"""Replaying a policy beside the fixed strategies, and summing it up."""
