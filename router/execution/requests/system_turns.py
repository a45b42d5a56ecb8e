"""System turns after the first, for a model whose template takes only one, at the start."""

from thinkrate.router.engines.client import Json

SYSTEM_ROLES = ("system", "developer")


def has_later_system_turn(messages: list[Json]) -> bool:
    return any(message["role"] in SYSTEM_ROLES for message in messages[1:])


def folded(messages: list[Json]) -> list[Json]:
    """Each becomes the user's words where it stands, so that the turns before it stay cached."""
    runs: list[list[Json]] = []
    opening, beside_system = True, False
    for message in messages:
        system = message["role"] in SYSTEM_ROLES
        opening = opening and system
        if system:
            message = {"role": "system" if opening else "user", "content": message.get("content") or ""}
        if runs and runs[-1][0]["role"] == message["role"] and (system or beside_system):
            runs[-1].append(message)
        else:
            runs.append([message])
        beside_system = system
    return [run[0] if len(run) == 1 else run[0] | {"content": _joined(run)} for run in runs]


def _joined(messages: list[Json]) -> str | list[Json]:
    contents = [message["content"] for message in messages if message.get("content")]
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    lists = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in contents)
    return [part for parts in lists for part in parts]
