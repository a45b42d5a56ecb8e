"""A scorer with which `tree_of_thoughts` plays the Game of 24.

With this folder on PYTHONPATH, serve with `--scorer game=python:game24:rate`. Then ask

    Use 4, 9, 10 and 13 with + - * / to make 24. Write each step like: 1 + 2 = 3 (left: 3 5 6)

with the options {"strategy": "tree_of_thoughts", "search": "dfs", "samples": 8, "scorer": "game"}.
"""

import re
from fractions import Fraction
from itertools import permutations


def moves(numbers):
    for a, b, *rest in permutations(numbers):
        for value in (a + b, a - b, a * b, *([a / b] if b else [])):
            yield sorted([value, *rest])


def can_win(numbers):
    return numbers == [24] if len(numbers) == 1 else any(map(can_win, moves(numbers)))


def rate(messages, text, partial):
    """Whether each step is a legal move, and 24 can still be made."""
    numbers = [Fraction(n) for n in re.findall(r"\d+", messages[-1]["content"])[:4]]
    for step in text.splitlines():
        left = sorted(map(Fraction, re.findall(r"-?\d+(?:/[1-9]\d*)?", step.partition("left:")[2])))
        if left not in moves(numbers):
            return False
        numbers = left
    return can_win(numbers)
