"""How far each MLflow has been told of the policy versions, so that nobody imports it just to look."""

import hashlib
from collections.abc import Callable

from thinkrate.router.learning.settings import NO_MLFLOW
from thinkrate.router.learning.versions.releases import RELEASES, Releases, decode_releases
from thinkrate.router.outcomes.store import encode

NAMED = "mirrored-by-uri"
"""Set once the operator has named an MLflow. From then on, versions go by their numbers in that one."""


def mark_name(uri: str | None) -> str:
    return f"mirrored:{hashlib.sha256((uri or '').encode()).hexdigest()[:12]}"


def mark(releases: Releases) -> str:
    newest = [version.name for version in releases.versions[-1:]]
    evaluations = [version.evaluation for version in releases.versions if version.evaluation]
    return encode([releases.serving, releases.candidate, newest, *evaluations])


def behind(uri: str | None, value: Callable[[str], str | None]) -> bool:
    """`value` reads the store's values. A router on its starting policy has nothing for MLflow to hold."""
    releases = decode_releases(value(RELEASES))
    if uri == NO_MLFLOW or [version.source for version in releases.versions] in ([], ["serve"]):
        return False
    return value(mark_name(uri)) != mark(releases)
