"""The keys that sign request ids, and the keys that hash answers.

A signing key hides nothing. Each state folder makes its own, so that a replica can start with Redis down, and
tells it to the others through Redis.

Whoever has a hash key and the log can test guesses at an answer, so no hash key is ever stored with the log.
It comes from the operator's `--secret`; or else from the caller's API key, which every replica has; or, on a
router with no API keys, from a file among the user's own settings.
"""

import hashlib
import logging
import os
import secrets
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from thinkrate.estimators.errors import InputError
from thinkrate.router.learning.settings import LearningSettings
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import StoreError
from thinkrate.router.query import Caller

log = logging.getLogger(__name__)

SIGNING_FILE, OLD_SIGNING_FILE = "signing-key", "secret"
SECRET_BYTES = 32
LABEL_BYTES = 4
MARK_BYTES = 2
RENEW_SECONDS = 3600
UNSURE_SECONDS = 10
"""For how long after Redis is back an unknown key may be one that is still to be shared."""


class Key:
    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self.label = self.sign(b"label", b"", LABEL_BYTES)
        """Tells which key signed an id."""
        self.mark = self.label[:MARK_BYTES]

    def sign(self, purpose: bytes, message: bytes, size: int) -> bytes:
        return hashlib.blake2b(message, key=self.secret, person=purpose, digest_size=size).digest()


class Keyring:
    def __init__(
        self, shared: Shared, settings: LearningSettings, state: Path, callers: Mapping[bytes, Caller]
    ) -> None:
        """`callers` are by the digests of their secrets."""
        given = Key(hashlib.sha256(settings.secret.encode()).digest()) if settings.secret else None
        self.signing = given or Key(_signing_secret(state))
        self._keyless = given or Key(secrets.token_bytes() if callers else _user_secret())
        self._by_caller = [
            (caller, Key(Key(digest).sign(b"hash key", b"", SECRET_BYTES)))
            for digest, caller in callers.items()
        ]
        self._by_salt = {} if given else {caller.cache_salt: key for caller, key in self._by_caller}
        self._shared, self._seconds = shared, (settings.keep_days + 1) * 86400
        self._public = settings.redis is not None and not given
        self._known = {self.signing.label: self.signing}
        self._renewal = self._unsure = 0.0

    def hashing(self, caller: Caller) -> Key:
        """Two secrets may share a name, and each has its own salt."""
        return self._by_salt.get(caller.cache_salt, self._keyless)

    def find_hashing(self, name: str, mark: bytes) -> Key | None:
        own = (key for caller, key in self._by_caller if caller.name == name)
        return next((key for key in (*own, self._keyless) if key.mark == mark), None)

    async def publish(self) -> None:
        if not self._public:
            return
        shared, name, now = self._shared, _name(self.signing.label), time.monotonic()
        try:
            if now > self._renewal or not await shared.call(shared.store.get, name):
                await shared.call(shared.store.put, name, self.signing.secret, self._seconds)
                self._renewal = now + RENEW_SECONDS
        except StoreError:
            self._unsure = time.monotonic() + UNSURE_SECONDS
            raise

    async def find(self, label: bytes) -> Key | None:
        if label not in self._known:
            if secret := await self._shared.call(self._shared.store.get, _name(label)):
                self._known[label] = Key(secret)
            elif time.monotonic() < self._unsure:
                raise StoreError("A replica that started while Redis was down may yet share this key.")
        return self._known.get(label)


def _name(label: bytes) -> str:
    return f"key:{label.hex()}"


def _signing_secret(state: Path) -> bytes:
    with suppress(FileNotFoundError):
        (state / OLD_SIGNING_FILE).rename(state / SIGNING_FILE)
    return _secret_in(state / SIGNING_FILE)


def _user_secret() -> bytes:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "thinkrate")  # noqa: PTH111
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return _secret_in(folder / "hash-key")
    except OSError as error:
        log.warning(
            "%s cannot be used (%s). Give --secret, or only this process can grade its requests' answers.",
            *(folder, error.strerror),
        )
        return secrets.token_bytes(SECRET_BYTES)


def _secret_in(path: Path) -> bytes:
    if not path.exists():
        # Of workers that start together, the first to link wins, and none sees half a file.
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_bytes(SECRET_BYTES))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    if len(secret := path.read_bytes()) != SECRET_BYTES:
        raise InputError(f"{path} is damaged. Delete it; feedback on earlier requests will then be refused.")
    return secret
