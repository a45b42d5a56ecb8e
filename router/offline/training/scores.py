"""Names that `run` still reads from here. They live in the one scorer."""

from thinkrate.router.replay.bench import ACCURACY, EXPECTED, TOKENS, mean_metrics

__all__ = ["ACCURACY", "EXPECTED", "TOKENS", "mean_metrics"]
