"""`thinkrate demo`: a cascade, a student and a vote on two real models, ending in the report."""
