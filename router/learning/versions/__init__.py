"""Policy versions: which exist, how each was evaluated, and which of them this replica serves."""
