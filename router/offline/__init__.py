"""The commands that need no running router: record, train, evaluate and simulate."""
