import pytest

from thinkrate.estimators.answers.thinking import split_thinking

FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("text", "thinking", "visible"),
    [
        ("<think>\nhm\n</think>\n\nFive.", "hm", "Five."),
        ("\n<think></think>Five.", "", "Five."),
        ("hm</think>Five.", "hm", "Five."),
        ("<think>maybe 8", "maybe 8", ""),
        (f"hm{FINAL}Five.<|return|>", "hm", "Five."),
        (f"<|channel|>analysis<|message|>hm{FINAL}Five.", "hm", "Five."),
        ("<|channel|>analysis<|message|>maybe 8", "maybe 8", ""),
        ("  Five.\n", "", "  Five.\n"),
        ("Wrap it in <think> and </think>.", "", "Wrap it in <think> and </think>."),
        ("<think>hm</think>End with </think>.", "hm", "End with </think>."),
    ],
)
def test_thinking_is_split_from_the_reply(text, thinking, visible):
    assert split_thinking(text) == (thinking, visible)
