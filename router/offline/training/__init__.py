"""Learning a policy from traces."""
