"""A program goes on from what it left in its folder if it can, and starts over cleanly if it cannot."""

import pytest

from tests.helpers.trainer_programs import Worker

PROGRAM = """
import os, sys, time
saved = os.path.join(os.environ["TUNER_TRIAL_DIR"], "saved")
found = int(open(saved).read()) if os.path.exists(saved) else 0
print(found, file=open("starts", "a"))
first, label = found, "epoch {epoch}"
CHANGE
for epoch in range(first + 1, 7):
    open(saved, "w").write(str(epoch))
    print(label.format(epoch=epoch, count=epoch - first), f"val_loss={12 / epoch}")
    if epoch == 3 and not os.path.exists("killed"):
        open("killed", "w").close()
        time.sleep(60)
"""
CASES = {
    "resumes": ("", [0, 3], 6),
    "saved less often than it printed": ("first = found // 2 * 2", [0, 3], 7),
    "counts steps": ("label = 'step {epoch}00'", [0, 3], 6),
    "starts over by itself": ("first = 0", [0, 3], 9),
    "refuses a folder that is not empty": ("assert not found", [0, 3, 0], 9),
    "takes the folder for a finished run": ("found and sys.exit()", [0, 3, 0], 9),
    "resumes, and counts from 1 again": ("label = 'epoch {count}'", [0, 3, 0], 10),
    "names no epoch": ("label = ''", [0, 0], 9),
}


@pytest.mark.parametrize(("change", "starts", "trained"), CASES.values(), ids=CASES)
def test_the_curve_is_whole_and_every_epoch_is_counted(tmp_path, change, starts, trained):
    worker = Worker(tmp_path, PROGRAM.replace("CHANGE", change), max_epochs=6).run(stop_after=3).run()
    assert worker.curve == [12 / epoch for epoch in range(1, 7)]
    assert list(map(int, (tmp_path / "starts").read_text().split())) == starts
    assert worker.trained == trained
    assert ("starts over" in worker.notes) == (change == "label = ''")
    assert "max_epochs" not in worker.notes


def test_what_another_config_left_is_not_resumed(tmp_path):
    worker = Worker(tmp_path, PROGRAM.replace("CHANGE", ""), max_epochs=6).run(stop_after=3).run(params={"x": 1})
    assert (tmp_path / "starts").read_text().split() == ["0", "0"]
    assert len(worker.curve) == 6
