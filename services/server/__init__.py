"""The processes of `thinkrate serve`: the app, its workers, access, logs and metrics."""
