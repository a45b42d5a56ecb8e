"""What each call cost, and what the reference would have cost with no router."""
