"""The log of requests: what it holds and leaves out, the keys behind its ids and hashes, and its writer."""
