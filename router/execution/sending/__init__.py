"""Sends calls to an engine, one to a request or several together, and takes in what comes back."""
