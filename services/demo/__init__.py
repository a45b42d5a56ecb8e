"""`thinkrate demo`: a cascade and a vote on two real models, ending in the report."""
