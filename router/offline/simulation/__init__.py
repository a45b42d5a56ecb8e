"""Online learning, run over traces in place of traffic."""
