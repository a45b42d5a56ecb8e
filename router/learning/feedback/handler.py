"""Feedback on a request: checked, and made durable."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from thinkrate.estimators.answers import extract
from thinkrate.estimators.answers.equality import json_answer
from thinkrate.estimators.errors import InputError
from thinkrate.router.learning.feedback.ratings import FirstRatings
from thinkrate.router.learning.log.answer_names import hashed, other_hashes
from thinkrate.router.learning.log.ids import IdClaims, read_id
from thinkrate.router.learning.log.keys import Keyring
from thinkrate.router.learning.log.writer import LogWriter
from thinkrate.router.outcomes.entries import Feedback, RequestSummary
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import StoreError

LONGEST_ANSWER = 10_000
WORKED = re.compile(r"\\boxed|####|\b(?:the|final) answer is\b|\banswer\W{0,3}:", re.IGNORECASE)
"""Marks a solution that holds the answer, rather than the answer itself."""
SECONDS = 5.0
"""How long feedback may wait for the store."""


class UnknownRequestError(LookupError):
    """The id is not one that this router gave to this caller, or its request has expired."""


class UnknownKeyError(LookupError):
    """The request's answers were hashed with a key that this replica does not have."""


class Rating(Struct, forbid_unknown_fields=True):
    id: str
    reward: Annotated[float, Meta(ge=0, le=1)] | None = None
    answer: Any = None

    @classmethod
    def parse(cls, body: Any) -> "Rating":
        try:
            rating = msgspec.convert(body, cls)
        except msgspec.ValidationError as error:
            raise InputError.invalid(error, "feedback") from None
        if (rating.reward is None) == (rating.answer is None):
            raise InputError("Give either `reward`, from 0 to 1, or `answer`, the right one.", "reward")
        if rating.answer is not None:
            given = rating.answer
            text = given.strip() if isinstance(given, str) else msgspec.json.encode(given).decode()
            if not 0 < len(text) <= LONGEST_ANSWER:
                raise InputError(f"`answer` must have from 1 to {LONGEST_ANSWER:,} characters.", "answer")
            rating.answer = (extract(text) if WORKED.search(text) and not json_answer(text) else None) or text
        return rating


class FeedbackHandler:
    """Takes feedback on the requests of any replica."""

    def __init__(
        self,
        shared: Shared,
        keys: Keyring,
        writer: LogWriter,
        ratings: FirstRatings,
        summarise: Callable[[IdClaims, str], RequestSummary | None],
        seconds: float,
        text: bool,
    ) -> None:
        self._shared, self._keys, self._writer, self._ratings = shared, keys, writer, ratings
        self._summarise, self._seconds, self._text = summarise, seconds, text

    async def rate(self, rating: Rating, caller: str) -> None:
        """Return once it is durable. Raises `UnknownRequestError`, `UnknownKeyError` or `StoreError`."""
        try:
            async with asyncio.timeout(SECONDS):
                known = await self._rate(rating, caller)
        except TimeoutError:
            raise StoreError("The store did not answer in time.") from None
        if not known:
            raise UnknownRequestError

    async def _rate(self, rating: Rating, caller: str) -> bool:
        claims = read_id(rating.id)
        if claims is None or claims.time < time.time() - self._seconds:
            return False
        key = await self._keys.find(claims.label)
        if key is None or not claims.signed_by(key, caller):
            return False
        feedback = Feedback(claims.id, claims.time, rating.reward, request=self._summarise(claims, caller))
        if rating.answer is not None:
            hash_key = key if claims.is_old(key, caller) else self._keys.find_hashing(caller, claims.hash_key)
            if hash_key is None:
                raise UnknownKeyError
            # A reward can be learned from the id alone, but an answer needs the samples that it grades.
            await self._writer.secure(claims.id)
            feedback.answer = hashed(hash_key, claims.id, rating.answer)
            feedback.others = other_hashes(hash_key, claims.id, rating.answer)
            feedback.text = rating.answer if self._text else None
        first = await self._ratings.is_first(claims.id)
        known = await self._shared.call(self._shared.store.rate, feedback)
        if known and first:
            self._ratings.add(claims.id, rating.answer)
        return known
