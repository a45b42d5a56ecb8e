"""The live bandit: its rewards, its state in the store, and what it has learned."""
