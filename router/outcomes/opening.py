"""Find the store that the operator's settings name."""

from pathlib import Path

from thinkrate.estimators.errors import InputError
from thinkrate.router.outcomes.sqlite import SqliteStore
from thinkrate.router.outcomes.store import Store, StoreError

LOG_FILE = "outcomes.db"


def private_folder(path: Path) -> Path:
    """Make a folder that only its owner can enter. In one that exists, we keep our own files private."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = "It is a file" if path.is_file() else error.strerror
        raise InputError(
            f"The folder {path} cannot be made: {cause}. Give another --state.", "state"
        ) from None
    return path


def has_store(state: Path, redis: str | None) -> bool:
    return redis is not None or (state / LOG_FILE).exists()


def open_store(state: Path, redis: str | None = None) -> Store:
    """Redis need not be up yet."""
    if redis is None:
        try:
            return SqliteStore(private_folder(state) / LOG_FILE)
        except StoreError as error:
            raise InputError(f"{error} Move it aside, or give another --state folder.", "state") from None
    from thinkrate.router.outcomes.redis import RedisStore

    return RedisStore(redis)
