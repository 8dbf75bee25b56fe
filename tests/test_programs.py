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
from hydra.core.override_parser.overrides_parser import OverridesParser

import tuner
import tuner.lightning
from tests.conftest import ROOT, run_tuner, summary_of, write_project
from tests.lightning_script import fit
from tests.namespace import loopback_only
from tests.test_log_parsing import Heard
from tuner import session
from tuner.checkpoints.store import Store
from tuner.log_parsing.epochs import KnownFormat
from tuner.runtime.command import arguments
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.program import run_program
from tuner.runtime.job import Job
from tuner.space import flags
from tuner.space.load import load_space


def test_settings_for_argparse_and_without_equals_signs():
    config = {"amp": True, "slow": False, "norm": None, "betas": [0.9, -1e-05], "name": "a b"}
    assert arguments.expand(["${args_argparse}"], config, {}) == ["--amp", "--betas", "0.9", "-0.00001", "--name=a b"]
    assert arguments.expand(["${args_no_equals}"], {"lr": 0.1, "name": "a b"}, {}) == ["--lr", "0.1", "--name", "a b"]


def test_variables_may_stand_before_the_program(monkeypatch, cli, tmp_path):
    monkeypatch.setenv("OLD", "x")
    words = ["A=${seed}:$OLD", "B=$A$UNSET", "python", "c=d"]
    assert arguments.split_variables(words, {"seed": "3"}) == ({"A": "3:x", "B": "3:x"}, ["python", "c=d"])
    assert cli("run", write_project(tmp_path, train=None, command="A=1 python f.py"), "--dry-run")[0] == 0


@pytest.mark.parametrize(
    "value",
    [None, True, 1e-05, "sgd", "a b", "a,b", "1", "true", "it's", "a\\", "", "é", [1, "a b"], {"a": [None]}],
    ids=repr,
)
def test_hydra_reads_a_value_as_it_was(value):
    (word,) = flags.overrides({"key": value}, [], is_forced=True)
    assert repr(OverridesParser.create().parse_override(word).value()) == repr(value)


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
    assert "Note: " not in out.replace("Note: No learning rate", "")
    assert summary["trials"][0]["params"] == {"optim": "adamw", "optim.lr": 0.5, "model.dropout": 0.1}
    assert (summary["baseline"]["value"], summary["best"]["value"], summary["epochs_trained"]) == (2.6, 1.25, 6)
    overrides = ["++epochs=2", "optim=sgd", "++optim.lr=0.25", "++model.dropout=0"]
    assert f"given {overrides} hello" in (run / f"logs/trial_{summary['best']['trial']:04d}.log").read_text()
    assert [shlex.split(cli("export", run, "--to", target)[1]) for target in ("hydra", "args")] == [overrides] * 2


def test_a_group_and_a_key_inside_it_can_be_swept():
    parameters = {"net": {"values": ["small", "wide"]}, "net.dropout": {"min": 0.0, "max": 0.4}}
    sweep = {"command": ["echo", "${args_no_hyphens}"], "metric": {"name": "loss"}, "parameters": parameters}
    spec = load_space(sweep, {"max_epochs": 1}).spec
    config = spec.trial_config({"net": "small", "net.dropout": 0.1})
    assert arguments.expand(spec.command, config, {}, spec.groups) == ["echo", "net=small", "net.dropout=0.1"]


def test_a_hydra_sweeper_file_is_told_how_to_become_a_space(cli, tmp_path):
    params = {"lr": "tag(log, interval(1e-5, 0.1))", "+n": "range(2, 8, 2)", "opt": "choice(a, b)", "size": "1,2"}
    (tmp_path / "sweep.yaml").write_text(json.dumps({"hydra": {"sweeper": {"n_trials": 6, "params": params}}}))
    code, _, error = cli("run", "sweep.yaml", "--dry-run")
    assert (code, "Hydra sweeper file" in error) == (2, True)
    (tmp_path / "s.yaml").write_text(error.partition("`space`:")[2].replace("config: conf/config.yaml", ""))
    described = [param.describe() for param in load_space(tmp_path / "s.yaml").spec.space.values()]
    assert described == [
        "float from 1e-05 to 0.1, log scale",
        "int from 2 to 8, step 2",
        'one of "a", "b"',
        "one of 1, 2",
    ]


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


class Trial(Heard):
    """Hears a real program, where nothing can leave the machine. It is told of each epoch, so it must be heard live."""

    def __init__(self, folder, code, metric, **variables):
        super().__init__(metric)
        self.folder, self.stopped = folder, threading.Event()
        (folder / "p.py").write_text(WAIT + code)
        variables = {"HOME": str(folder), "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])} | variables
        words = [*loopback_only(), sys.executable, "p.py"]
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            for name in [name for name in os.environ if name.startswith("WANDB_")]:
                patch.delenv(name)
            job = Job(self.spec, folder, folder, Store(str(folder)))
            run_program(Invocation(words, variables, folder / "trial", None), job, self, KnownFormat())

    def say(self, line):
        pass

    def report(self, metrics, checkpoint):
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
def test_a_script_that_only_logs_is_heard_as_it_runs(tmp_path, logger):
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
    assert (got.curve, got.rates, got.notes) == ([3, 1.5, 2], [0.5, 0.25, 0.125], "")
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


def test_an_unchanged_lightning_script_is_heard_without_its_sanity_check(tmp_path):
    code = (
        "import json, lightning; from tests.lightning_script import fit; json.dump(fit(lightning), open('truth', 'w'))"
    )
    got = Trial(tmp_path, code, "val_loss")
    assert (got.curve, got.notes) == (json.loads((tmp_path / "truth").read_text()), "")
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


@pytest.mark.parametrize(
    ("config", "key", "words"),
    [
        (
            {"training": {"scheduling": "noam", "learning_rate": 1}},
            "training.learning_rate",
            "Search learning_rate_factor",
        ),
        ({"training": {"scheduling": "plateau"}}, "training.learning_rate_warmup", "ignores learning_rate_warmup"),
        ({"training": {"scheduling": "noam"}}, "training.learning_rate_factor", None),
        ({"lr_scheduler_type": "constant"}, "warmup_steps", "has no warmup"),
        ({"lr_scheduler_type": "constant_with_warmup"}, "warmup_steps", None),
        ({"max_steps": 100}, "num_train_epochs", "max_steps is set too"),
        ({"max_steps": -1}, "num_train_epochs", None),
        ({"scheduler": {"type": "WarmupDecayLR"}}, "optimizer.params.lr", "Search scheduler.params.warmup_max_lr"),
        ({"scheduler": {"type": "WarmupCosineLR"}}, "optimizer.params.lr", None),
        ({"optimizer": {"params": {"lr": "auto"}}}, "optimizer.params.lr", "search the Trainer's own learning_rate"),
        ({}, "seed", "the command sets --seed too"),
        ({"per_device_eval_batch_size": 2}, "per_device_train_batch_size", None),
        ({"encoder_layers": 2, "adam_beta1": 1}, "decoder_layers", None),
        ({"adam_beta1": 1}, "adam_beta2", None),
        ({"learning_rate": 1}, "learnign_rate", "misspelt"),
        ({"warmup_steps": 1}, "warmup-steps", "misspelt"),
    ],
)
def test_the_dry_run_names_a_key_that_cannot_work_and_no_other(cli, tmp_path, config, key, words):
    space = {key: {"type": "float", "low": 1, "high": 2}}
    file = write_project(tmp_path, train=None, command="echo ${config} --seed 1", config=config, space=space)
    _, out, error = cli("run", file, "--dry-run")
    assert words in out + error if words else "Note" not in out + error


@pytest.mark.parametrize(("low", "high"), [(1e-5, 1e-3), (0.001, 10), (8, 128)])
def test_log_uniform_bounds_that_are_plainly_values_are_refused(low, high):
    parameters = {"lr": {"distribution": "log_uniform", "min": low, "max": high}}
    with pytest.raises(tuner.InputError, match="log_uniform_values"):
        load_space({"program": "p.py", "metric": {"name": "wer"}, "parameters": parameters}, {"max_epochs": 1})
