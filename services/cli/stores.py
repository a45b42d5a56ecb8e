"""How a command reaches a router's outcome store."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

from thinkrate.estimators.errors import InputError
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.services.server.settings import section

if TYPE_CHECKING:
    from thinkrate.router.outcomes.store import Store

Where = Annotated[StoreLocation, section("Stores")]
DEFAULT = StoreLocation()


@contextmanager
def existing_store(where: StoreLocation) -> Iterator["Store"]:
    from thinkrate.router.outcomes.opening import has_store, open_store
    from thinkrate.router.outcomes.store import StoreError

    if not has_store(where.state, where.redis):
        raise InputError(f"No router has used {where.state}. Give the router's --state or --redis.", "state")
    try:
        with closing(open_store(where.state, where.redis)) as store:
            yield store
    except StoreError as error:
        raise InputError(str(error)) from None
