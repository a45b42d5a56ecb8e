"""The adaptive strategy, which decides for each query how much to buy."""
