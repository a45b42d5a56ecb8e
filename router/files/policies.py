"""A policy on disk: one JSON file in a folder, replaced whole or not at all."""

import os
import zlib
from importlib.resources import files
from pathlib import Path

import msgspec
from msgspec.structs import replace

from thinkrate.estimators.difficulty.prompts import FEATURE_VERSION
from thinkrate.estimators.errors import InputError
from thinkrate.policies.cascade.migration import OldTrust, upgraded
from thinkrate.policies.cost_weights import LOW_CEILING
from thinkrate.policies.policy import Policy
from thinkrate.router.files.text import replacing

POLICY_FORMAT = 3
POLICY_FILE = "policy.json"


class _Stored(msgspec.Struct):
    format: int
    feature_version: int
    checksum: int
    policy: msgspec.Raw


def load_policy(folder: Path | None) -> Policy:
    """Read a policy's folder or its file, or with None the one that ships with the package."""
    named = files("thinkrate.router") / "shipped" if folder is None else folder
    path = named if named.is_file() else named / POLICY_FILE
    try:
        return decode_policy(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Name a folder that `thinkrate train` wrote.", "policy"
        ) from None


def check_folder(folder: Path) -> None:
    """Refuse a place that cannot take a policy, before the work of training one."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write a policy to {folder}: {nearest} is not a writable folder.", "out")


def save_policy(policy: Policy, folder: Path) -> None:
    check_folder(folder)
    with replacing(folder / POLICY_FILE) as file:
        file.write(encode_policy(policy))


def encode_policy(policy: Policy) -> bytes:
    body = msgspec.json.encode(policy)
    return (
        msgspec.json.encode(_Stored(POLICY_FORMAT, FEATURE_VERSION, zlib.crc32(body), msgspec.Raw(body)))
        + b"\n"
    )


def decode_policy(data: bytes, name: str) -> Policy:
    try:
        _check_versions(data, name)
        stored = msgspec.json.decode(data, type=_Stored)
        # The sum is of the compact form, so a file that was only indented still loads.
        if zlib.crc32(msgspec.json.format(stored.policy, indent=-1)) != stored.checksum:
            raise msgspec.ValidationError("it has changed since it was written")
        policy = _policy(stored)
        return _from_format_1(policy) if stored.format == 1 else policy
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not a whole policy ({error}). Train it again.", "policy") from None


def _policy(stored: _Stored) -> Policy:
    if stored.format == POLICY_FORMAT:
        return msgspec.json.decode(stored.policy, type=Policy)
    fields = msgspec.json.decode(stored.policy, type=dict[str, msgspec.Raw])
    olds = msgspec.json.decode(fields.pop("cascades", b"{}"), type=dict[str, OldTrust])
    policy = msgspec.json.decode(msgspec.json.encode(fields), type=Policy)
    return replace(policy, cascades={task: upgraded(old) for task, old in olds.items()})


def _from_format_1(policy: Policy) -> Policy:
    """Its effort `low` had the ceiling of `medium`. The fields that it lacks have defaults."""
    if (old := policy.efforts.get("low")) is None:
        return policy
    low = replace(old, ceiling=LOW_CEILING)
    curve = [replace(own, weights=low) if own.weights == old else own for own in policy.card.curve]
    return replace(policy, efforts=policy.efforts | {"low": low}, card=replace(policy.card, curve=curve))


class _Versions(msgspec.Struct):
    format: int
    feature_version: int | None = None


def _check_versions(data: bytes, name: str) -> None:
    found = msgspec.json.decode(data, type=_Versions)
    for what, theirs, oldest, ours in (
        ("format", found.format, 1, POLICY_FORMAT),
        ("feature version", found.feature_version, FEATURE_VERSION, FEATURE_VERSION),
    ):
        if theirs not in range(oldest, ours + 1):
            raise InputError(
                f"{name} has {what} {theirs}, and this thinkrate reads {what} {ours}. "
                "Use the thinkrate that wrote it, or train it again.",
                "policy",
            )
