"""These are shared by the tests of exports."""

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import feed
from tuner.space import dotted


@pytest.fixture
def export(cli, tmp_path):
    """Export a search of 40 updates whose one trial had this config, with `tuned` among its searched keys."""

    def call(config, *flags, tuned=("learning_rate",), expect=0, **keys):
        folder = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        space = {key: {"choices": [dotted.get(config, key)]} for key in tuned}
        feed(
            begin(folder, **{"config": config, "space": space, "metric": "loss"} | keys)[2],
            [1],
            total_steps=[40],
            width=[16],
        )
        code, out, notes = cli("export", folder, *flags)
        assert code == expect, notes
        return out, notes

    return call


BASE = {"learning_rate": 1e-2, "warmup_steps": 8, "grad_clip": 0.5}
HF_WSD = {"learning_rate": 1.0, "lr_scheduler_type": "warmup_stable_decay", "warmup_steps": 4}
LINEAR_8 = {"num_decay_steps": 8, "decay_type": "linear"}
