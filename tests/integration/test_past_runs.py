"""A Trainer's output folder stands in for the baseline, once it is shown to be the same training."""

import shutil
import subprocess
import sys

import pytest
import torch
import yaml

from tests.helpers import hf_script, regression_script
from tests.helpers.searches import ROOT, python_path, run_tuner, summary_of
from tests.helpers.trainer_programs import files_in

CONFIG = {"output_dir": "mine", "learning_rate": 1e-3, "num_train_epochs": 4, "per_device_train_batch_size": 4}
CONFIG |= {"use_cpu": True, "report_to": "none", "save_strategy": "epoch", "save_total_limit": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A project whose script has been run once. It never evaluated while it trained."""
    folder = tmp_path_factory.mktemp("trained")
    script = regression_script.__file__
    (folder / "c.yaml").write_text(yaml.safe_dump(CONFIG))
    code = f"import runpy, yaml; print(runpy.run_path({script!r})['train'](yaml.safe_load(open('c.yaml')))[1])"
    out = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True).stdout
    shutil.copy(script, folder / "train.py")
    return folder, float(out.split()[-1])


@pytest.fixture
def project(trained, tmp_path, cli):
    shutil.copytree(trained[0], tmp_path, dirs_exist_ok=True)
    assert "past_runs: [mine]" in cli("init", "--from", "c.yaml", "--command", "python train.py c.yaml")[1]
    return tmp_path


def search(folder, environment):
    flags = ["--no-dashboard", "--set", "pilot=false", "--set", "search.trainings=1"]
    out = run_tuner("run", "space.yaml", *flags, cwd=folder, env=environment).stdout
    return summary_of(folder / "runs/space"), " ".join(out.split())


@pytest.mark.slow
def test_a_model_with_no_score_is_scored_and_not_trained_again(project, trained, one_ray):
    before = files_in(project / "mine")
    summary, _ = search(project, one_ray)

    assert summary["baseline"]["value"] == pytest.approx(trained[1])
    # The one training of the budget went to another config.
    assert (len(summary["trials"]), summary["trainings"]["total"]) == (2, 1)
    assert files_in(project / "mine") == before


@pytest.mark.slow
def test_a_run_on_other_data_is_not_the_baseline(project, one_ray):
    script = project / "train.py"
    script.write_text(script.read_text().replace("train_dataset=rows(1, 2)", "train_dataset=rows(1, 2)[:40]"))
    summary, out = search(project, one_ray)

    assert "it made 52 updates, and today's training makes 40" in out
    assert (len(summary["trials"]), summary["trainings"]["total"]) == (1, 1)


def test_the_dry_run_says_why_a_run_does_not_count(project, cli):
    (project / "c.yaml").write_text(yaml.safe_dump(CONFIG | {"num_train_epochs": 5}))

    assert "its num_train_epochs was 4, and `config` has 5" in cli("run", "space.yaml", "--dry-run")[1]


FINE_TUNE = """
import sys, transformers, yaml
from tests.helpers.hf_script import trainer_of
arguments = transformers.TrainingArguments(**yaml.safe_load(open(sys.argv[1])))
data = trainer_of(arguments)
model = transformers.GPT2LMHeadModel.from_pretrained("base")
transformers.Trainer(model, arguments, train_dataset=data.train_dataset, eval_dataset=data.eval_dataset).train()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("seed_of_base", "trials"), [(0, 2), (1, 1)], ids=["the same", "another"])
def test_a_fine_tuning_counts_only_if_it_is_of_todays_base_model(tmp_path, cli, one_ray, seed_of_base, trials):
    def save_base(seed):
        torch.manual_seed(seed)
        hf_script.new_model().save_pretrained(tmp_path / "base")

    environment = one_ray | {"PYTHONPATH": python_path(ROOT)}
    (tmp_path / "train.py").write_text(FINE_TUNE)
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(CONFIG | {"learning_rate": 1e-4}))
    save_base(0)
    subprocess.run([sys.executable, "train.py", "c.yaml"], cwd=tmp_path, env=environment, check=True)
    save_base(seed_of_base)
    cli("init", "--from", "c.yaml", "--command", "python train.py c.yaml")

    assert len(search(tmp_path, environment)[0]["trials"]) == trials
