import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkrate.estimators.answers import extract
from thinkrate.estimators.answers.equality import canonical

APPLES = "Tom has 24 apples and eats 2 a day. How many are left after 3 days?"
PLANETS = "Which planet is largest?\nA) Mars\nB) Venus\nC) Jupiter\nD) Earth"
SUMS = "What is 7 + 5? (A) 10 (B) 12 (C) 14"

FOUND = [
    (r"\boxed{72}, so finally \boxed{072}", "72"),
    (r"\boxed{9} no: \boxed{\boxed{\frac{1}{\sqrt{2}}}}", r"\frac{1}{\sqrt{2}}"),
    (r"The final answer is $3$. I hope it is correct. Actually $\boxed{5}$", "5"),
    (r"\boxed{\{1, 2\}}", r"\{1,2\}"),
    (r"\boxed{4}. It goes in \boxed{}.", "4"),
    (r"So $\boxed 7$.", "7"),
    (r"The roots are $\boxed{2}$ and $\boxed{3}$.", "2, 3"),
    (r"\boxed{\text{(C)}}", "C"),
    (r"<think>maybe \boxed{8}</think>It is 5.", "5"),
    ("Answer: C", "C"),
    ("Mars is small.\n\n**Answer:** (C) Jupiter", "C"),
    ("The correct answer is **B. Venus**.", "B"),
    ("The answer is A because it has 2 moons.", "A"),
    ("Answer: C\n\n" + "Jupiter outweighs the other 7 planets. " * 60, "C"),
    ("The answer is C, as I showed.", "C"),
    ("The answer is B, which we found above.", "B"),
    ("Answer: A and C", "A and C"),
    ("9 * 2 = 18\n#### 18", "18"),
    ("### Final Answer\n\n\\[\n\\frac{3}{4}\n\\]", "3/4"),
    ("The final answer is: $2\\sqrt{3}$. I hope it is correct.", r"2\sqrt{3}"),
    ("The answer is 7. Wait, 3 + 5 = 8. The answer is 8.", "8"),
    ("Answer: Tom starts with 24 apples.\n24 - 6 = 18\nSo he has 18 left.", "18"),
    ("The answer is -3.", "-3"),
    ("The answer is 2x + 1.", "2x+1"),
    ("The answer is (3, 4).", "(3,4)"),
    ("答案是：42。", "42"),
    ("So Tom has **18** apples left after 3 days.", "18"),
    ("After 3 days, Tom has 18 apples.", "18"),
    ("She makes $1,200.50 a week.", "1200.5"),
    ("First 6 rows, then 7 columns:\n6 * 7 = 42", "42"),
    ("15 * 3 = 45\n\nThe total cost of 3 shirts is $45.\n\nLet me know if you have any questions!", "45"),
    ("2x = 10, so x = 5.\n\nCheck: 2 * 5 + 3 = 13. Correct!", "5"),
    ("6 * 3 = 18\nSo he has 18 apples.\n\nTo verify, 18 / 3 = 6, which matches.", "18"),
    ("\\[\n9 \\times 2 = 18\n\\]\n\nThus, Janet makes **\\$18** every day at the market.", "18"),
    ("\\[ 9 \\times 2 = 18 \\]\n\nThus, she makes \\( \\$18 \\) a day.", "18"),
    ("Add them:\n\\[\n\\text{Total} = 2 + 1 = 3 \\text{ bolts}\n\\]", "3"),
    ("60 / 20 = 3\nTherefore, it takes 3 hours to paint 4 walls.", "3"),
    ("120 + 30 = 150\nTherefore, the trip takes 2 hours and 30 minutes.", "2 hours and 30 minutes"),
    ("20 / 80 = 0.25\nSo 25% of the class passed (20 of 80).", "25"),
    ("5 - 9 = -4\nSo the temperature is -4°C.", "-4"),
    ("10 - 4 = 6\n\n**Conclusion:** Ann has 6 pens, since she gave away 4.", "6"),
    ("3 + 4 = 7\n\n**Tom has 7 apples after 2 days.**", "7"),
    ("3 + 4 = 7\n\n**Total: 7 apples**", "7"),
    ("Factor it: (x - 2)(x - 3) = 0.\nSo the roots are \\(x = 2\\) and \\(x = 3\\).", "x=2, x=3"),
    ("The train arrives at 3:45 PM.", "3:45 pm"),
    ("The probability is 3/8.", "3/8"),
    ("The population is about 2.1 million.", "2100000"),
    ("It was signed on July 4, 1776.", "July 4, 1776"),
    ("She makes 9 * 2 = $<<9*2=18>>18 a day.", "18"),
    ("9 * 2 = 18\n\nFinal Answer: $#### 18", "18"),
    ("404 + 405 = 809\nThus, the number of \\(n \\leq 2024\\) for which Bob wins is \\(809\\).", "809"),
    ("100 + 13 = 113\nThere are\n\n\\[\n113\n\\]\n\nways to join the 24 points.", "113"),
    ("\\[\n\\begin{aligned}\nN &= 300 + 675 \\\\[2mm]\n&= 975.\n\\end{aligned}\n\\]", "975"),
    ("42", "42"),
    ("x = 5", "5"),
    ("1, 2, 3", "1,2,3"),
    ("Paris.", "Paris"),
    ("The capital is **Paris**.", "Paris"),
    ("The capital of France is Paris.", "Paris"),
    ("Paris is the capital of France.", "Paris"),
    ("The chemical formula of water is H2O.", "H2O"),
    ("No, 91 is not prime: it is 7 times 13.", "no"),
    ("**Yes**", "yes"),
]
FOUND_WITH_PROMPT = [
    (APPLES, "He eats two a day.\nOf his 24 apples, 18 remain after 3 days.", "18"),
    (APPLES, "He eats six in all.\nTom has eighteen apples left.", "18"),
    (APPLES, "Sure! Let's see.\n\n24 - 6 = 18\n\nTom will have 18 apples. Enjoy your snack!", "18"),
    (APPLES, "No apples are added. Tom eats 6.\nThat leaves 18.", "18"),
    (PLANETS, "C) Jupiter\n\nIt is 11 times as wide as Earth.", "C"),
    (APPLES, "Tom had 24 apples. Now he has 18.", "18"),
    (APPLES, "He had 24, but now has 18.", "18"),
    (APPLES, "He eats 2 a day for 3 days, which leaves 18.", "18"),
    (APPLES, "24 - 6 = 18\nTherefore, since he ate 6, Tom has 18 apples.", "18"),
    (APPLES, "Tom has 18 apples.\n\nHere's how:\n1. He starts with 24.\n2. He eats 2 a day.", "18"),
    (APPLES, "```python\nprint(24 - 2 * 3)\n```\nSo Tom has 18 apples.", "18"),
    (APPLES, "He eats 6.\nSo the number that are **still left** is 18.", "18"),
    ("Ann has 3 cats. Bo has as many. How many has Bo?", "Ann has 3, and 2 sleep.\nSo Bo has 3.", "3"),
    ("Energy released?", r"Worked in 5 steps. \boxed{2.822}", "1411/500"),
    ("Name product X.", r"\boxed{2,6-dimethylphenol}", "2,6-dimethylphenol"),
    ("Wie viel kostet das Auto?", "Es kostet 12.500 Euro.", "12500"),
    ("Point A: (0, 0)\nPoint B: (4, 0)\nPoint C: (0, 3)\nFind the area.", r"\boxed{6}", "6"),
    ("Rules:\nA. Be brief.\nB. Be kind.\nC. Show work.\n\nWhat is 2 + 3?", "Answer: 5", "5"),
    ("print(1 + 1)\nWhat is printed?\nA) 1\nB) 2\nC) 11", "<answer>B</answer>", "B"),
    (
        APPLES,
        "It depends. Some people like one, and others like another.\n\nThere is much to say.",
        "nothing",
    ),
    ("What is 17 * 23?", "17 multiplied by 23 equals 391.", "391"),
    ("How many r's has strawberry?", 'The word "strawberry" contains three r\'s.', "3"),
    ("What gas do plants absorb?", "Plants absorb carbon dioxide.", "carbon dioxide"),
    ("Name the capital of Australia.", "The capital of Australia is Canberra, not Sydney.", "Canberra"),
    ("Classify: a great film", "Sentiment: Positive", "positive"),
    ("Al > Bo > Cy. Who is tallest?", "Al tops Bo.\nBo tops Cy.\n\nTherefore, Al is the tallest.", "Al"),
    (APPLES, "He eats 6.\nIf you subtract them, you get 18.", "18"),
    (APPLES, "24 - 6 = 18\nYes, Tom has 18 apples.", "18"),
    (APPLES, "The answer is 20. Wait, 24 - 6 = 18. So he has 18.", "18"),
    (PLANETS, "C. Jupiter", "C"),
    (PLANETS, "Jupiter", "C"),
    (PLANETS, "The largest planet is Jupiter.", "C"),
    (PLANETS, r"\boxed{\text{Jupiter}}", "C"),
    (PLANETS, "A) Mars is small.\nB) Venus is too.\n\nSo option C is right.", "C"),
    (SUMS, "7 + 5 = 12", "B"),
    ("Who wrote Emma?", "Emma was written by Jane Austen in 1815.", "Jane Austen"),
    ("Who wrote Emma?", "Jane Austen wrote Emma.", "Jane Austen"),
    ("What is the capital of Peru?", "The capital of Peru is Lima. It has 10 million people.", "Lima"),
    ("When did the war end?", "The war ended in 1945. It had lasted 6 years.", "1945"),
    ("How many legs has a spider?", "A spider has eight legs.", "8"),
    ("Is 91 prime?", "Try 7.\n7 * 13 = 91\nSo, no, it is not prime.", "no"),
    ("Which is larger, 9.11 or 9.9?", "9.9 is larger than 9.11.", "9.9"),
    ("Which is larger, 9.11 or 9.9?", "9.9 is greater.", "9.9"),
]
NOTHING = [
    "",
    " \n",
    r"<think>maybe \boxed{8}",
    r"<think>\boxed{8}</think>",
    r"First \boxed{3}, or rather \boxed{\frac{1}{",
    "Hello! How can I help you today?",
    "I'm sorry, I can't help with that.",
    "The fox ran through the wood. It was cold, and the moon was up.\n\nShe came home after 3 days.",
    "Once there were 3 pigs. They built houses.\n\nSo the 3 pigs lived happily for 100 years.",
    "Roses are red,\nViolets are blue,\nSugar is sweet\nAnd so are you",
    "Here are some tips:\n\n1. Sleep for 8 hours.\n2. Drink 2 litres of water.",
    "Dear Sam,\n\nThe meeting has moved to room 4.\n\nBest regards,\nAlex",
    "Use this:\n```python\nanswer = 42\n```\nIt sets the value to 42.",
    "def add(a, b):\n    total = 0\n    return a + b + 1",
    "#### 1. Plan\nThink about it for a while, then write it down.\n\nAfter that, rest.",
    "He knocked twice. She waited.\n\nThe answer was never going to come, and they both knew it.",
    "Nobody knows why we dream. The answer is that we have many theories and little proof of any.",
]


@pytest.mark.parametrize(("text", "answer"), FOUND)
def test_the_answer_is_found(text, answer):
    assert canonical(extract(text) or "nothing") == canonical(answer)


@pytest.mark.parametrize(("prompt", "text", "answer"), FOUND_WITH_PROMPT)
def test_the_prompt_helps(prompt, text, answer):
    assert canonical(extract(text, prompt) or "nothing") == canonical(answer)


@pytest.mark.parametrize("text", NOTHING)
def test_prose_code_and_unfinished_thinking_have_no_answer(text):
    assert extract(text) is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = 1 + 1\nSo the area is 2π.", "x = 1 + 1\nSo the area is 2."),
        ("The derivative is 2x + 3.", "The derivative is 2x + 5."),
        ("The result is 3√2.", "The result is 3√5."),
        ("So x = 2 or x = 3.", "So x = 1 or x = 3."),
        ("So the point is (1, 2).", "So the point is (1, 5)."),
        ("The primes are 2, 3 and 5.", "The primes are 2, 3 and 7."),
        ("The answer is not 5.", "The answer is 5."),
        ("The value is 3 x 10^8.", "The value is 3 x 10^5."),
        ("The answer is $x=1, y=2$.", "The answer is $x=3, y=2$."),
        ("The answer is A, or maybe B.", "The answer is A."),
        ("Answer: 004417", "Answer: 4417"),
        ("It fell in 476 AD.", "It fell in 476 BC."),
    ],
)
def test_part_of_an_answer_is_not_taken_for_the_whole(first, second):
    assert canonical(extract(first) or "none") != canonical(extract(second) or "nothing")


PIECES = [
    *"{}()[]$*=.,:-\n 1aA",
    r"\boxed{",
    r"\(",
    r"\[",
    "**",
    "Answer: ",
    " is ",
    "So ",
    "A) ",
    "B) ",
    "?",
]
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(noise, noise)
def test_any_text_gives_an_answer_or_none(text, prompt):
    answer = extract(text, prompt)
    assert answer is None or canonical(answer)


@settings(derandomize=True, deadline=None)
@given(noise, st.integers())
def test_only_the_reply_after_the_thinking_counts(thinking, number):
    assert extract(f"<think>{thinking}</think>The answer is {number:,}.") == f"{number:,}"


@pytest.mark.parametrize("piece", PIECES)
def test_a_megabyte_of_repetition_hides_nothing(piece):
    text = piece * (1_000_000 // len(piece))
    assert extract(text + "\n\nAnswer: 5", text) == "5"
    assert extract(f"{text}x\n2 + 3 = 5\nSo it is 5.", text) == "5"
