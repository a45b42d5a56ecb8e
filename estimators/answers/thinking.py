"""Tell a model's thinking from its reply, where the engine has left both in one text."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
_PAIRS = {
    _OPEN: _CLOSE,
    "[THINK]": "[/THINK]",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, _PAIRS))})")
_CHANNEL = "<|channel|>"
_FINAL = "<|channel|>final<|message|>"
_MARKER = re.compile(r"<\|(?:start\|>(?:assistant)?|channel\|>[a-z]*|(?:message|end|return)\|>)")
_CHANNEL_IN_USE = re.compile(r"<\|channel\|>(?:analysis|commentary)")


def split_thinking(text: str) -> tuple[str, str]:
    """Return (thinking, visible). Thinking that never ends leaves nothing visible.

    The opening tag may be missing, since many chat templates put it in the prompt.
    """
    if opening := _OPENING.match(text):
        thinking, _, visible = text[opening.end() :].partition(_PAIRS[opening[1]])
        return thinking.strip(), visible.lstrip()
    thinking, closed, visible = text.partition(_CLOSE)
    if closed and _OPEN not in thinking:  # With an opening tag mid-text, the reply is about the tags.
        return thinking.strip(), visible.lstrip()
    thinking, final, visible = text.rpartition(_FINAL)
    if final:
        return _MARKER.sub("", thinking).strip(), _MARKER.sub("", visible).lstrip()
    if _CHANNEL in text and _CHANNEL_IN_USE.search(text):
        return _MARKER.sub("", text).strip(), ""
    return "", text
