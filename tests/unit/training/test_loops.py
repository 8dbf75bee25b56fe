"""What counts as a loop."""

import pytest

from tuner.training.loops import Hypothesis, LoopGuard, texts_to_score

PLAIN = [[1, 2, 3, 0], [4, 4, 5, 0]]
PHRASE = list(range(10, 30))


@pytest.mark.parametrize(
    ("tokens", "is_loop"),
    [
        ([1, *[7] * 12], True),
        ([1, *[7] * 11], False),
        ([1, *[7, 8, 9] * 4, 2, 3], True),
        (PHRASE * 3, True),
        (PHRASE * 2, False),
        ([7, 7, 7, 1, 7, 7, 7, 2, 7, 7, 7, 3, 7, 7, 7], False),
        ([1, 2, *[0] * 20], False),
        ([], False),
    ],
)
def test_a_loop_is_three_repeats_and_twelve_tokens(tokens, is_loop):
    assert LoopGuard(PLAIN).are_looping([tokens, [1, 2, 3]], ends=[0]) == [is_loop, False]
    assert LoopGuard(PLAIN, enabled=False).are_looping([tokens], ends=[0]) == [False]


def test_a_reference_that_repeats_itself_is_no_loop():
    chorus = [7, 8] * 10
    assert LoopGuard([*PLAIN, chorus]).are_looping([chorus, chorus * 2]) == [False, True]


def test_equal_references_do_not_add_up_to_a_repetition():
    assert LoopGuard([[7, 0]] * 50).are_looping([[7] * 12]) == [True]


def test_only_the_longest_few_loops_are_discarded():
    hypotheses = [Hypothesis("no " * count, is_loop=True) for count in (4, 9, 5, 8)] + [Hypothesis("yes " * 20)] * 36
    assert texts_to_score(hypotheses) == ["no " * 4, "", "no " * 5, "", *["yes " * 20] * 36]
