from tests.helpers.searches import write_project
from tuner.space.load import load_space


def test_a_built_in_tasks_own_config_keeps_norwegian(tmp_path):
    (tmp_path / "own.yaml").write_text("language: no\n")
    assert load_space(write_project(tmp_path, train="asr", config="own.yaml")).spec.config == {"language": "no"}
