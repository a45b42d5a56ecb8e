"""Whether what is served keeps the promise. The guard sees losses, and not how routes are chosen."""
