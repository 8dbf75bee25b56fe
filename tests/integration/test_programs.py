"""Programs as they are written: their arguments, Hydra, and trainers that print nothing useful."""

import json
import os
import shlex
import shutil
import sys
import threading

import lightning
import pytest
import pytorch_lightning

import tuner
import tuner.lightning
from tests.helpers.lightning_script import fit
from tests.helpers.logs import Parsed
from tests.helpers.namespace import loopback_only
from tests.helpers.searches import ROOT, python_path, run_tuner, summary_of, write_project
from tuner import session
from tuner.checkpoints.store import Store
from tuner.record.events import TrialId
from tuner.reports.logs.epochs import KnownFormat
from tuner.runtime.command.brief import brief_of
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.program import run_program
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment

HYDRA_FILES = {
    "conf/config.yaml": "defaults: [{optim: adamw}, {model: small}, _self_]\n"
    "epochs: 9\nname: run-${optim.lr}\nbase: 0.5\n",
    "conf/optim/adamw.yaml": "lr: ${base}\noffset: 2\n",
    "conf/optim/sgd.yaml": "lr: 0.1\noffset: 1\n",
    "conf/model/small.yaml": "dropout: 0.1\n",
}
HYDRA_PROGRAM = """
    import hydra, sys

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(cfg):
        print("given", sys.argv[2:], os.environ["GREETING"])
        for epoch in range(cfg.epochs):
            print(f"epoch {epoch} wer={cfg.optim.offset + cfg.optim.lr + cfg.model.dropout}")

    main()
"""


def test_a_hydra_program_gets_only_overrides_and_its_winner_exports_as_them(tmp_path, cli, one_ray):
    space = {"optim": {"choices": ["adamw", "sgd"]}, "optim.lr": {"choices": [0.25]}, "model.dropout": {"choices": [0]}}
    command = "GREETING=hello python f.py hydra.run.dir=${trial_dir} ${args_override_hydra}"
    write_project(
        tmp_path,
        HYDRA_PROGRAM,
        train=None,
        command=command,
        config="conf/config.yaml",
        space=space,
        max_epochs=2,
        asha=False,
    )
    for name, text in HYDRA_FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    out = run_tuner("run", "s.yaml", "--no-dashboard", "--set", "config.epochs=2", cwd=tmp_path, env=one_ray).stdout
    summary = summary_of(run := tmp_path / "runs/s")
    assert "Note: " not in out.replace("Note: No learning rate", "").replace("Note: no node has a GPU", "")
    assert summary["trials"][0]["params"] == {"optim": "adamw", "optim.lr": 0.5, "model.dropout": 0.1}
    assert summary["baseline"]["value"] == 2.6
    assert summary["best"]["value"] == 1.25
    assert summary["epochs_trained"] == 6
    overrides = ["++epochs=2", "optim=sgd", "++optim.lr=0.25", "++model.dropout=0"]
    assert f"given {overrides} hello" in (run / f"logs/trial_{summary['best']['trial']:04d}.log").read_text()
    assert [shlex.split(cli("export", run, "--to", target)[1]) for target in ("hydra", "args")] == [overrides] * 2


def test_a_function_may_parse_arguments_and_report_anything(tmp_path, one_ray):
    code = """
        import argparse
        argparse.ArgumentParser().parse_args()

        def train(config):
            argparse.ArgumentParser().parse_args()
            for _ in range(4):
                tuner.report({"by": {"a": 1, "b": "?"}}, wer=config["x"], lr=1, sample="open the door")
    """
    write_project(tmp_path, code, space={"x": {"choices": [1, 2]}})
    out = run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout
    assert summary_of(tmp_path / "runs/s")["best"]["metrics"] == {"by/a": 1, "wer": 1, "lr": 1}
    assert out.count("passes over what is not a number: by/b, sample.") == 1


class Trial(Parsed):
    """Hears a real program, where nothing can leave the machine. It is told of each epoch, so it must be heard live."""

    def __init__(self, folder, code, metric, **variables):
        super().__init__(metric)
        self.folder, self.stopped = folder, threading.Event()
        (folder / "p.py").write_text(WAIT + code)
        variables = {"HOME": str(folder), "PYTHONPATH": python_path(folder, ROOT)} | variables
        words = [*loopback_only(), sys.executable, "p.py"]
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            for name in [name for name in os.environ if name.startswith("WANDB_")]:
                patch.delenv(name)
            job = Job(self.spec, folder, folder, Store(str(folder)))
            brief = brief_of(job, Assignment(TrialId(0), {}, None), folder / "trial", folder, None, None)
            run_program(Invocation(words, variables, folder / "trial", None, brief), job, self, KnownFormat())

    def say(self, line):
        pass

    def last_checkpoint(self):
        return None

    drafts_folder = last_checkpoint

    def set_up(self, setup):
        pass

    def has_used(self, used):
        pass

    def report(self, metrics, checkpoint, origin="own"):
        super().report(metrics, checkpoint)
        (self.folder / f"heard-{len(self.reports)}").touch()


WAIT = """
import os, time

def heard(epoch):
    deadline = time.monotonic() + 60
    while not os.path.exists(f"heard-{epoch}"):
        assert time.monotonic() < deadline
        time.sleep(0.05)
"""
LOGGERS = {
    "wandb": "import wandb; wandb.login(); wandb.init(project='x'); log = lambda k, v, n: wandb.log({k: v}, step=n)",
    "torch": "from torch.utils.tensorboard import SummaryWriter; log = SummaryWriter('elsewhere').add_scalar",
    "tensorboardX": "from tensorboardX import SummaryWriter; log = SummaryWriter('elsewhere').add_scalar",
    "files": "from tensorboard.summary import Writer; w = Writer('trial/tb'); "
    "log = lambda *a: (w.add_scalar(*a), w.flush())",
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_a_script_that_only_logs_is_read_as_it_runs(tmp_path, logger):
    if logger == "wandb" and not loopback_only():
        pytest.skip("needs a network namespace")
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    loop = """
import sitecustomize; assert sitecustomize.MINE
for epoch, loss in enumerate([3, 1.5, 2]):
    log("lr", 0.5 / 2**epoch, epoch)
    log("train_loss", 9, epoch)
    log("val_loss", loss, epoch)
    heard(epoch + 1)
"""
    got = Trial(tmp_path, LOGGERS[logger] + loop, "val_loss")
    assert got.curve == [3, 1.5, 2]
    assert got.rates == [0.5, 0.25, 0.125]
    assert got.notes == ""
    assert bool(list(tmp_path.glob("wandb/offline-run-*"))) == (logger == "wandb")


@pytest.mark.parametrize(
    ("setup", "mode"),
    [
        ("", "offline"),
        ("os.environ['WANDB_API_KEY'] = 'k'", None),
        ("open('.netrc', 'w').write('machine api.wandb.ai login user password k')", None),
        ("wandb.login(key='k')", None),
    ],
)
def test_only_without_an_account_is_wandb_kept_offline(tmp_path, setup, mode):
    """With a stand-in for the package, as the real one would go to its server."""
    (tmp_path / "wandb.py").write_text("import os\nlogin = dict\ninit = lambda **options: os.environ.get('WANDB_MODE')")
    got = Trial(tmp_path, f"import wandb\n{setup}\nassert wandb.init() == {mode!r}\nprint('wer=1')", "wer")
    assert got.curve == [1]


def test_an_unchanged_lightning_script_is_read_without_its_sanity_check(tmp_path):
    code = "import json, lightning; from tests.helpers.lightning_script import fit\n"
    code += "json.dump(fit(lightning), open('truth', 'w'))"
    got = Trial(tmp_path, code, "val_loss")
    assert got.curve == json.loads((tmp_path / "truth").read_text())
    assert got.notes == ""
    assert len(got.curve) == 3


class Keeper:
    """A session that keeps the last checkpoint, and stops its trial after so many reports."""

    def __init__(self, folder, stop_after):
        self.folder, self.stop_after, self.reports = folder, stop_after, []

    def report(self, metrics, checkpoint):
        shutil.copytree(checkpoint, self.folder, dirs_exist_ok=True)
        self.reports.append(metrics)
        if len(self.reports) == self.stop_after:
            raise session.TrialStopped

    def last_checkpoint(self):
        return self.folder if self.folder.exists() else None

    def drafts_folder(self):
        return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("interval", [1.0, 0.5])
@pytest.mark.parametrize("package", [lightning, pytorch_lightning], ids=lambda package: package.__name__)
def test_the_lightning_callback_reports_the_rate_and_resumes_where_it_stopped(tmp_path, package, interval):
    def train():
        callbacks = [tuner.lightning.ReportCallback()]
        return fit(package, tuner.lightning.last_checkpoint(), callbacks=callbacks, val_check_interval=interval)

    truth = train()  # outside a search
    with session.use(keeper := Keeper(tmp_path / "kept", stop_after=2)):
        with pytest.raises(session.TrialStopped):
            train()
        train()
    assert [report["val_loss"] for report in keeper.reports] == truth
    rates = [rate for rate in (0.1, 0.05, 0.025) for _ in range(round(1 / interval))]
    assert [report["learning_rate"] for report in keeper.reports] == rates
