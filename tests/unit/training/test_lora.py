"""LoRA, and the other settings of a pretrained model."""

from tests.helpers.configs import tensors_kept_for_backward
from tests.helpers.searches import curve_of
from tests.helpers.training import fitted


def test_gradient_checkpointing_from_scratch(seq2seq):
    plain, recomputed = (fitted(seq2seq, gradient_checkpointing=is_on) for is_on in (False, True))
    assert curve_of(recomputed.reports) == curve_of(plain.reports)
    assert tensors_kept_for_backward(recomputed) < tensors_kept_for_backward(plain) / 2
