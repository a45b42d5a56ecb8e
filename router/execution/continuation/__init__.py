"""Controls a model's reasoning, by continuing it as raw text or by biasing its logits."""
