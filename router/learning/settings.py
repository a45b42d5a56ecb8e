"""The operator's settings for learning. Each field is an option, a variable and a TOML key."""

from dataclasses import dataclass, field
from pathlib import Path

from thinkrate.estimators.errors import InputError
from thinkrate.router.settings import require

LOCAL_AUDITS = 0.02
SHORTEST_SECRET = 16
NO_MLFLOW = "off"


@dataclass(frozen=True, kw_only=True)
class StoreSettings:
    redis: str | None = field(default=None, repr=False)
    """Keep outcomes and policy versions in this Redis, shared by replicas, and not in the state folder."""
    mlflow: str | None = field(default=None, repr=False)
    """An MLflow tracking URI, or `off`. The default is a SQLite store in the state folder."""

    def __post_init__(self) -> None:
        if self.mlflow is None:
            return
        if self.mlflow.lower() in (NO_MLFLOW, "false"):
            object.__setattr__(self, "mlflow", NO_MLFLOW)
        elif ":/" not in self.mlflow and self.mlflow != "databricks":
            raise InputError("--mlflow takes a URI such as http://host:5000, or `off`.", "mlflow")


@dataclass(frozen=True, kw_only=True)
class LearnerSettings(StoreSettings):
    arms: list[str] = field(default_factory=list)
    """Arms for the bandit beside `auto`, such as race:lead=2,samples=8, in place of the default ones."""
    keep_days: float = 30
    """Days for which a request stays in the log, and can be given feedback."""
    keep_requests: int = 200_000
    """The most requests that the log keeps."""
    retrain_after: int = 500
    """New audits of votes after which a candidate is trained. With 0 the learner makes no versions."""
    auto_promote: bool = False
    """Promote a candidate that held-out audits show to be no worse in accuracy or spend."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, ("keep_days",), least=1e-5, most=36_500)
        require(self, ("keep_requests",), least=1, most=10**12)
        require(self, ("retrain_after",), least=0)


@dataclass(frozen=True, kw_only=True)
class LearningSettings(LearnerSettings):
    keep_text: bool | None = None
    """Log prompts and samples in full. It is on with --local; otherwise only keyed hashes are logged."""
    secret: str | None = field(default=None, repr=False)
    """Signs ids and keys the hashes of answers. Give every replica the same one. It is never stored."""
    audits: float | None = None
    """The share of votes deepened to learn from: 0.02 with --local. 0 also stops the audits of --match."""
    audit_tokens: int = 2_000_000
    """Tokens an hour for all replicas' audits. Past it, only those that the guard needs are drawn."""
    explore: float = 0.2
    """The most traffic that the bandit may give to arms that do not look best."""
    bandit: bool = True
    """Let the bandit choose each request's arm. Without it, every request gets `auto`."""
    learner: bool = True
    """Learn and retrain in this process. Turn it off where `thinkrate learner` runs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, ("audits", "explore"), least=0, most=1)
        require(self, ("audit_tokens",), least=0, most=10**15)
        if self.secret is not None and len(self.secret) < SHORTEST_SECRET:
            raise InputError(f"--secret needs at least {SHORTEST_SECRET} characters.", "secret")


@dataclass(frozen=True, kw_only=True)
class StoreLocation(StoreSettings):
    """Where a command finds a router's stores."""

    state: Path = Path(".thinkrate")
    """The router's state folder."""
