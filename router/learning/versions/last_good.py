"""The policy that a replica last served, kept in its state folder for a start with the store down."""

import shutil
from contextlib import suppress
from pathlib import Path

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import load_policy, save_policy
from thinkrate.router.files.text import replacing
from thinkrate.router.outcomes.opening import private_folder

FOLDER_FILE = "folder"


class LastGood:
    """It is filed under the starting policy, with the `--policy` folder that this was read from."""

    def __init__(self, state: Path, start: str, folder: str) -> None:
        self._root, self._folder = state / "last-good", folder.encode()
        self._place = self._root / start.encode().hex()[:200]

    def load(self) -> tuple[Policy, bool] | None:
        """The policy, and whether the replica started then as it does now.

        If its folder has been trained over since, only the store can say whether the new policy may serve.
        """
        with suppress(InputError):
            return load_policy(self._place), True
        for marker in self._root.glob(f"*/{FOLDER_FILE}") if self._folder else ():
            with suppress(InputError, OSError):
                if marker.read_bytes() == self._folder:
                    return load_policy(marker.parent), False
        return None

    def save(self, policy: Policy) -> None:
        private_folder(self._root)
        save_policy(policy, self._place)
        with replacing(self._place / FOLDER_FILE) as file:
            file.write(self._folder)
        for other in self._root.iterdir():
            if other != self._place:
                shutil.rmtree(other, ignore_errors=True)
