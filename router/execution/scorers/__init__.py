"""What gives a reply its score: reward models, judges and the operator's own verifiers."""
