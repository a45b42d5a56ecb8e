"""The work that needs no request: learning from the log, and retraining in a child process."""
