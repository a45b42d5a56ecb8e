"""The operator's API keys and their quotas, read from the settings. No message here quotes a secret."""

import hashlib
import re

from thinkrate.estimators.errors import InputError
from thinkrate.router.operations.settings import AccessSettings
from thinkrate.router.query import Caller

KEY = re.compile(r"(?:([\w.@-]{1,64}):)?([!-9;-~]+)", re.ASCII)
QUOTA = re.compile(r"(?:([^:]+):)?(\d[\d_]{0,18})", re.ASCII)
STRONG = 16
"""Characters in a secret that may guard an address other than loopback."""


def digest(secret: bytes) -> bytes:
    """Keys are found by digest, so the time that a search takes tells nothing of a secret."""
    return hashlib.sha256(secret).digest()


def read_keys(settings: AccessSettings, shortest: int = 1) -> dict[bytes, Caller]:
    """Callers, by the digest of their secrets. Two secrets may share a name, while one replaces the other."""
    callers: dict[bytes, Caller] = {}
    for field, entries in (("api_key", settings.api_key), ("admin_key", settings.admin_key)):
        for number, entry in enumerate(entries, 1):
            place = f"--{field.replace('_', '-')} number {number}"
            if not (found := KEY.fullmatch(entry.strip())):
                raise InputError(f"{place} must be NAME:SECRET or SECRET, in ASCII with no spaces.", field)
            secret = found[2].encode()
            if len(secret) < shortest:
                raise InputError(
                    f"{place} needs a secret of {shortest} characters or more, to guard an address that "
                    "others can reach. `openssl rand -hex 24` makes one.",
                    field,
                )
            if digest(secret) in callers:
                raise InputError(f"{place} has the same secret as another key.", field)
            salt = hashlib.blake2b(secret, digest_size=16, person=b"cache_salt").hexdigest()
            name = found[1] or f"key-{hashlib.blake2b(secret, digest_size=4, person=b'name').hexdigest()}"
            callers[digest(secret)] = Caller(name, field == "admin_key", salt, name in settings.batch_key)
    if not (names := {caller.name for caller in callers.values()}).issuperset(settings.batch_key):
        raise _no_such_key("batch_key", names)
    return callers


def read_quotas(settings: AccessSettings) -> dict[str, int]:
    names = {caller.name for caller in read_keys(settings).values()}
    general, own = {}, {}
    for entry in settings.quota:
        if not (found := QUOTA.fullmatch(entry.replace(",", "").strip())):
            raise InputError("Each --quota must be TOKENS or NAME:TOKENS, such as alice:2000000.", "quota")
        name, tokens = found[1], int(found[2].replace("_", ""))
        if not names or (name and name not in names):
            raise _no_such_key("quota", names)
        if name:
            own[name] = tokens
        else:
            general = dict.fromkeys(names, tokens)
    return general | own


def _no_such_key(field: str, names: set[str]) -> InputError:
    option, known = field.replace("_", "-"), ", ".join(sorted(names)) or "none"
    return InputError(f"A --{option} names a key that does not exist. The keys are: {known}.", field)
