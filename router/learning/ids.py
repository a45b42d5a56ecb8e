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
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.learning.keys import LABEL_BYTES, Key
from thinkrate.router.outcomes.entries import Ticket
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

PREFIX = "chatcmpl-"
SIGNATURE_BYTES = 9
# Key, time, chance; marks of the policy, model and arm; price, price of waiting, difficulty, samples.
_LAYOUT = struct.Struct(f">{LABEL_BYTES}s6s6s2s2s2seeeH")
# 39 bytes fill 52 characters exactly, so no id has a second spelling.
_ID = re.compile(rf"{PREFIX}([\w-]{{52}})", re.ASCII)
_NO_DRAW = (b"\0\0", 0.0, 0.0, 0.0, 0)
_LARGEST = 65_000


class Claim(Struct, frozen=True):
    """What an id says of its request, which is to be believed once `signed_by` holds."""

    id: str
    signed: bytes
    label: bytes
    time: float
    policy: bytes
    model: bytes
    arm: bytes
    weights: CostWeights
    difficulty: float
    samples: int

    def signed_by(self, key: Key, caller: str) -> bool:
        return hmac.compare_digest(_signed(key, self.signed[: _LAYOUT.size], caller), self.signed)

    def ticket(self, policies: Iterable[str], models: Iterable[str], arms: Iterable[str]) -> Ticket | None:
        """Give the marks their names again, from among these."""
        policy, model, arm = _named(self.policy, policies), _named(self.model, models), _named(self.arm, arms)
        drawn = self.samples and model and arm
        draw = Draw(arm, {}, self.weights, self.difficulty, self.samples) if drawn and arm else None
        return Ticket(policy, model or "", draw) if policy else None


def issue_id(key: Key, query: Query, plan: Plan) -> str:
    drawn = _NO_DRAW
    if (draw := plan.draw) is not None:
        price, wait_price = min(draw.weights.price, _LARGEST), min(draw.weights.wait_price, _LARGEST)
        drawn = (_mark(draw.arm), price, wait_price, draw.difficulty, min(plan.samples, _LARGEST))
    now = int(time.time() * 1000).to_bytes(6)
    body = _LAYOUT.pack(
        key.label, now, secrets.token_bytes(6), _mark(plan.policy.version), _mark(query.model), *drawn
    )
    return PREFIX + base64.urlsafe_b64encode(_signed(key, body, query.caller.name)).decode()


def read_id(id: str) -> Claim | None:
    if not (match := _ID.fullmatch(id)):
        return None
    signed = base64.urlsafe_b64decode(match[1])
    label, began, _, policy, model, arm, price, wait_price, difficulty, samples = _LAYOUT.unpack_from(signed)
    seconds, weights = int.from_bytes(began) / 1000, CostWeights(price, wait_price)
    return Claim(id, signed, label, seconds, policy, model, arm, weights, difficulty, samples)


def issued_at(id: str) -> float:
    """The log dates a request as its id does, so that they agree on whether it has been trimmed."""
    claim = read_id(id)
    assert claim is not None
    return claim.time


def _signed(key: Key, body: bytes, caller: str) -> bytes:
    return body + key.sign(b"id", body + caller.encode(), SIGNATURE_BYTES)


@lru_cache(maxsize=256)
def _mark(name: str) -> bytes:
    return zlib.crc32(name.encode()).to_bytes(4)[:2]


def _named(mark: bytes, names: Iterable[str]) -> str | None:
    return next((name for name in names if _mark(name) == mark), None)
