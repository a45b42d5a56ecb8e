"""The operator's settings for load, spend and access. Each field is an option, a variable and a TOML key."""

import re
from dataclasses import dataclass, field

from thinkrate.estimators.errors import InputError
from thinkrate.router.settings import require


@dataclass(frozen=True, kw_only=True)
class ScalingSettings:
    capacity: int | None = None
    """Samples that each engine runs at once. Without it, this is learned from the engines."""
    max_running: int = 4096
    """The most requests that one worker runs at once. More are queued."""
    max_queue: int = 2048
    """The most requests that wait in one worker. More get a 429."""
    max_wait: float = 300
    """Seconds in the queue after which a request gets a 429."""
    mean_tokens: float | None = None
    """Hold each key's mean query to this many completion tokens, in place of an effort."""
    tokens_per_minute: float | None = None
    """Hold completion tokens to this rate, over all replicas."""
    rollout: float = 1.0
    """The share of eligible queries that get `auto`. The rest take one sample, as a control group."""
    prompt_price: float | None = None
    """What you pay for a million prompt tokens."""
    completion_price: float | None = None
    """What you pay for a million completion tokens."""
    currency: str = "USD"
    """The currency of those prices."""

    def __post_init__(self) -> None:
        require(self, ("capacity", "max_running", "mean_tokens", "tokens_per_minute"), least=1)
        require(self, ("max_queue", "max_wait", "prompt_price", "completion_price"), least=0)
        require(self, ("rollout",), least=0, most=1)

    @property
    def in_dollars(self) -> bool:
        return self.currency.upper() in ("USD", "$")


@dataclass(frozen=True, kw_only=True)
class AccessSettings:
    api_key: list[str] = field(default_factory=list, repr=False)
    """A client's key, as NAME:SECRET or SECRET. Repeat for several."""
    admin_key: list[str] = field(default_factory=list, repr=False)
    """A key that may also change policy and see all requests. Repeat for several."""
    batch_key: list[str] = field(default_factory=list)
    """The name of a key whose work yields to the rest. Repeat for several."""
    quota: list[str] = field(default_factory=list)
    """Tokens that a key may use in each period: TOKENS for each key, or NAME:TOKENS for one."""
    quota_period: int = 86_400
    """Seconds after which quotas start again. A day starts at 00:00 UTC."""
    rate_limit: float = 5000
    """Requests a second that one key may send to one worker, with bursts of five times as many."""
    key_memory: int = 384
    """MiB that the bodies of one key's open requests may take in one worker."""

    def __post_init__(self) -> None:
        require(self, ("quota_period", "key_memory"), least=1)
        require(self, ("rate_limit",), least=0.01)


@dataclass(frozen=True, kw_only=True)
class ProcessSettings:
    workers: int = 1
    """Processes that serve the port."""
    drain_delay: int = 2
    """Seconds for which new requests are still served after SIGTERM, while /readyz answers 503."""
    drain_timeout: int = 600
    """Seconds that running requests then get to finish."""
    send_timeout: float = 30
    """Seconds for which a client may stall, in sending a request or in reading its response."""
    log_requests: bool = False
    """Log a line for each query."""
    alert_url: str | None = field(default=None, repr=False)
    """Gets a JSON POST for each event, such as a loss of trust. A Slack webhook takes it as it is."""

    def __post_init__(self) -> None:
        if self.alert_url is not None and not re.fullmatch(r"https?://[^\s/?#]+\S*", self.alert_url):
            raise InputError(
                "--alert-url must be an address that starts with https:// or http://.", "alert_url"
            )
        require(self, ("workers",), least=1, most=256)
        require(self, ("drain_delay", "drain_timeout"), least=0)
        require(self, ("send_timeout",), least=0.01)
