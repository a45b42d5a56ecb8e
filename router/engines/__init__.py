"""The engines: their client, the fleet, providers, load, and code that runs in an engine's own process.

vLLM imports `thought_penalty` with none of the router's dependencies, so this file imports nothing.
"""

PENALTY_ARGUMENT = "thinkrate_thought_penalty"
"""The key in `vllm_xargs` of the thought penalty's [strength, duration, token, ...]."""
