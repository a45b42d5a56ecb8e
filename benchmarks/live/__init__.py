"""Benchmarks of what recordings cannot show: real logprobs, a real judge, prefix caches and first tokens."""
