import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkrate.estimators.kinds import input_kind


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("Where is my parcel?", "latin"),
        ("Où est le colis de Дмитрий, envoyé à 東京 la semaine dernière ?", "latin"),
        ("α + β = γ, θ² − π = ?", "latin"),
        ("", "latin"),
        (r"求 \frac{\sqrt{x}}{y} + \alpha \cdot \beta 的最小值", "cjk"),
        ("iPhoneが届きません", "cjk"),
        ("배송이 늦어요", "cjk"),
        ("Найдите x, если f(x) = ax + b и sin x = 0", "cyrillic"),
        ("أين طلبي من Acme؟", "arabic"),
        ("Πού είναι το δέμα μου;", "greek"),
        ("मेरा पार्सल कहाँ है?", "indic"),
        ("სად არის ჩემი ამანათი?", "other"),
        pytest.param("Summarise this:\n" + "Посылка пришла поздно. " * 50_000, "cyrillic", id="long"),
    ],
)
def test_the_script_is_that_of_most_of_the_last_question(text, script):
    turns = [("system", "Ты помощник."), ("user", text), ("assistant", "你好"), ("tool", "مرحبا")]
    assert input_kind(turns, False, 10) == f"text, {script}, short"


def test_media_and_length_are_named():
    kinds = [input_kind([], True, tokens) for tokens in (1999, 2000, 16_000)]
    assert kinds == ["media, latin, short", "media, latin, medium", "media, latin, long"]


@settings(derandomize=True)
@given(st.text())
def test_any_text_is_of_a_few_kinds(text):
    scripts = ("latin", "cyrillic", "greek", "arabic", "hebrew", "indic", "thai", "cjk", "other")
    assert input_kind([("user", text)], False, 0) in [f"text, {script}, short" for script in scripts]
