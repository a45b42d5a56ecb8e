"""What is sent to an engine for each call, and what is changed in it after a refusal."""
