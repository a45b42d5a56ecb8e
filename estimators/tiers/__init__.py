"""How accurate a cascade's tiers are, and which routes through them cost least."""
