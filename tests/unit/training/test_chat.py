"""The tokens that a language model is taught: BOS, long texts, prompts, chats and datasets."""

from tuner.space.paths import with_absolute_paths


def test_the_best_config_anchors_a_datasets_folder_but_not_its_names(tmp_path):
    (tmp_path / "set").mkdir()
    data = {"train": {"dataset": "set", "split": "train"}, "dev": {"dataset": "org/name", "name": "de-en"}}
    anchored = with_absolute_paths({"data": data}, tmp_path)["data"]
    assert anchored == data | {"train": {"dataset": str(tmp_path / "set"), "split": "train"}}
