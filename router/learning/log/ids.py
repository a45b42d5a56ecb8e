"""Request ids, which any replica can check without the log.

An id is signed together with its caller's name, and sums up how the request was served. So a reward can
be accepted before the episode is logged, and learned even if a crash loses that episode.
"""

import base64
import hmac
import re
import secrets
import struct
import time
import zlib
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.bandit.state import context_of, context_parts
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.learning.log.keys import LABEL_BYTES, MARK_BYTES, Key, Keyring
from thinkrate.router.outcomes.entries import RequestSummary
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

PREFIX = "chatcmpl-"
SIGNATURE_BYTES = 9
# Key, time, chance; marks of the policy, context and arm; price, price of waiting; hash key, samples.
_LAYOUT = struct.Struct(f">{LABEL_BYTES}s6s6s2s2s2see{MARK_BYTES}sH")
# 39 bytes fill 52 characters exactly, so no id has a second spelling.
_ID = re.compile(rf"{PREFIX}([\w-]{{52}})", re.ASCII)
_PURPOSE, _OLD_PURPOSE = b"id 2", b"id"
_LARGEST = 65_000


class IdClaims(Struct, frozen=True):
    """What an id says of its request, which is to be believed once `signed_by` holds."""

    id: str
    signed: bytes
    label: bytes
    time: float
    policy: bytes
    context: bytes
    arm: bytes
    weights: CostWeights
    hash_key: bytes
    """The mark of the key that its answers were hashed with."""
    samples: int

    def signed_by(self, key: Key, caller: str) -> bool:
        return self._signed_for(_PURPOSE, key, caller) or self.is_old(key, caller)

    def is_old(self, key: Key, caller: str) -> bool:
        """Whether it dates from outcome format 1, when the key that signed an id hashed its answers too."""
        return self._signed_for(_OLD_PURPOSE, key, caller)

    def summary(
        self, policies: Iterable[str], contexts: Iterable[str], arms: Iterable[str]
    ) -> RequestSummary | None:
        """Give the marks their names again, from among these."""
        policy, arm = _named(self.policy, policies), _named(self.arm, arms)
        model, key, task = context_parts(_named(self.context, contexts) or "")
        draw = Draw(arm, {}, self.weights, 0.0, self.samples) if self.samples and model and arm else None
        return RequestSummary(policy, model, draw, key, task) if policy else None

    def _signed_for(self, purpose: bytes, key: Key, caller: str) -> bool:
        return hmac.compare_digest(_signed(key, purpose, self.signed[: _LAYOUT.size], caller), self.signed)


def issue_id(keys: Keyring, query: Query, plan: Plan) -> str:
    caller, draw = query.caller, plan.draw
    body = _LAYOUT.pack(
        keys.signing.label,
        int(time.time() * 1000).to_bytes(6),
        secrets.token_bytes(6),
        _mark(plan.policy.version),
        _mark(context_of(query.model, caller.name, query.task)),
        _mark("" if draw is None else draw.arm),
        min(plan.weights.price, _LARGEST),
        min(plan.weights.wait_price, _LARGEST),
        keys.hashing(caller).mark,
        0 if draw is None else min(plan.samples, _LARGEST),
    )
    return PREFIX + base64.urlsafe_b64encode(_signed(keys.signing, _PURPOSE, body, caller.name)).decode()


def read_id(id: str) -> IdClaims | None:
    if not (match := _ID.fullmatch(id)):
        return None
    signed = base64.urlsafe_b64decode(match[1])
    label, began, _, policy, context, arm, price, wait_price, hash_key, samples = _LAYOUT.unpack_from(signed)
    seconds, weights = int.from_bytes(began) / 1000, CostWeights(price, wait_price)
    return IdClaims(id, signed, label, seconds, policy, context, arm, weights, hash_key, samples)


def issued_at(id: str) -> float:
    """The log dates a request as its id does, so that they agree on whether it has been trimmed."""
    claim = read_id(id)
    assert claim is not None
    return claim.time


def _signed(key: Key, purpose: bytes, body: bytes, caller: str) -> bytes:
    return body + key.sign(purpose, body + caller.encode(), SIGNATURE_BYTES)


@lru_cache(maxsize=4096)
def _mark(name: str) -> bytes:
    return zlib.crc32(name.encode()).to_bytes(4)[:2]


def _named(mark: bytes, names: Iterable[str]) -> str | None:
    return next((name for name in names if _mark(name) == mark), None)
