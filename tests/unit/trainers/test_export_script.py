"""`tuner export --into train.py`. In each script, `«old|new»` marks what changes, and every other byte must stay."""

import codecs
import re
import shlex
import subprocess
import sys
import textwrap

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import feed
from tuner.record.folder import RunFolder
from tuner.record.setup import Setup
from tuner.views.status import Status
from tuner.views.steps import next_steps

MARK = re.compile(r"«(.*?)\|(.*?)»", re.DOTALL)
IMPORTS = "from transformers import HfArgumentParser, Trainer, TrainingArguments\n"
FIVE, FOUR = {"transformers": "5.27.1"}, {"transformers": "4.57.0"}
LIGHTNING = {"lightning": "2.6.6"}
RATE = {"learning_rate": (1e-3, 3e-4)}


@pytest.fixture
def search(tmp_path):
    """Make a run in which the second of each pair of values has beaten the first."""

    def call(values=RATE, flags="", versions=FIVE, curve=(2, 1), keys=None, **setup):
        space = {key: {"choices": [old, new]} for key, (old, new) in values.items() if old != new}
        program = {"train": None, "command": f"python train.py {flags}", "script": "train.py", "max_epochs": 2}
        program |= {"config": {key: old for key, (old, _) in values.items()}, "space": space, "asha": False}
        found = begin(tmp_path / "run", **program | {"search": {"sampler": "grid"}} | (keys or {}))[2]
        while trial := found.next():
            found.set_up(trial, Setup(versions=versions, **setup))
            is_the_winner = all(trial.params[key] == values[key][1] for key in space)
            feed(found, curve if is_the_winner else [5 + trial.number, 4], trial)

    return call


@pytest.fixture
def check(search, cli, tmp_path):
    def call(marked, values=RATE, expect=0, **keys):
        marked = IMPORTS + textwrap.dedent(marked).lstrip("\n")
        (tmp_path / "train.py").write_text(MARK.sub(r"\1", marked))
        search(values, **keys)
        code, out, notes = cli("export", "run", "--into", "train.py")
        assert code == expect, notes
        assert out == ("" if expect else MARK.sub(r"\2", marked))
        return " ".join(notes.split())

    return call


SOURCES = {
    "a keyword": 'Trainer(model, TrainingArguments("out", learning_rate = «1e-3|3e-4»))  # 1e-3 is a guess',
    "a decimal": "Trainer(args=TrainingArguments(learning_rate=«0.001|0.0003»))",
    "an alias": "from trl import SFTConfig as C, SFTTrainer\nSFTTrainer(args=C(learning_rate=«1e-3|3e-4»))",
    "a trainer in another file": "run(TrainingArguments(learning_rate=«1e-3|3e-4»))",
    "a constant that is also shown": """
        LR = «1e-3|3e-4»
        print("rate", LR)
        Trainer(args=TrainingArguments(f"out-{LR}", learning_rate=LR))""",
    "a name of two scopes": """
        lr = 1e-3
        def main():
            batch, lr = 8, «1e-3|3e-4»
            Trainer(args=TrainingArguments(learning_rate=lr))""",
    "a branch": "LR = «1e-3|3e-4» if lora else 1e-5\nTrainer(args=TrainingArguments(learning_rate=LR))",
    "a dataclass": """
        @dataclass
        class Config:
            lr: float = «1e-3|3e-4»
        config = Config()
        Trainer(args=TrainingArguments(learning_rate=config.lr))""",
    "a dataclass that is given it": """
        @dataclass
        class Config:
            lr: float = 1e-3
        Trainer(args=TrainingArguments(learning_rate=Config(«1e-3|3e-4»).lr))""",
    "a parsed dataclass": """
        @dataclass
        class Options:
            lr: float = field(default=«1e-3|3e-4»)
        options = HfArgumentParser(Options).parse_args_into_dataclasses()[0]
        Trainer(args=TrainingArguments(learning_rate=options.lr))""",
    "argparse": """
        def parse():
            parser.add_argument("-l", "--peak-rate", type=float, default=«1e-3|3e-4»)
            return parser.parse_args()
        def main(args):
            Trainer(args=TrainingArguments(learning_rate=args.peak_rate))
        main(parse())""",
    "click": """
        @click.command()
        @click.option("--lr", default=«1e-3|3e-4»)
        def main(lr):
            Trainer(args=TrainingArguments(learning_rate=lr))""",
    "Fire": "def main(lr=«1e-3|3e-4»):\n    Trainer(args=TrainingArguments(learning_rate=lr))\nfire.Fire(main)",
    "a dict": 'ALL = {"train": {"learning_rate": «1e-3|3e-4»}}\nTrainer(args=TrainingArguments(**ALL["train"]))',
    "a dict that is updated": """
        values = dict(learning_rate=1e-5)
        values.update(learning_rate=«1e-3|3e-4»)
        Trainer(args=TrainingArguments(**values))""",
    "a dict from a file": 'Trainer(args=TrainingArguments(«|**{»**load(file)«|, "learning_rate": 3e-4}»))',
    "a later assignment": """
        args = TrainingArguments(learning_rate=1e-5)
        args.learning_rate = «1e-3|3e-4»
        Trainer(args=args)""",
    "an assignment to the trainer's": """
        trainer = Trainer(args=TrainingArguments())
        trainer.args.learning_rate = «1e-3|3e-4»""",
    "an augmented assignment": """
        args = TrainingArguments(learning_rate=5e-4)
        args.learning_rate «*= 2|= 3e-4»
        Trainer(args=args)""",
    "a default": 'Trainer(args=TrainingArguments("out"«|, learning_rate=3e-4»))',
    "a default, with a line each": """
        args = TrainingArguments(
            "out"«|,»  # mine«|
            learning_rate=3e-4»
        )
        Trainer(args=args)""",
    "a method that resets it": """
        args = TrainingArguments().set_optimizer(learning_rate=1e-3)
        «|args.learning_rate = 3e-4
        »Trainer(args=args)""",
    "setattr": """
        args = TrainingArguments(learning_rate=1e-3)
        for key in more:
            setattr(args, key, more[key])
        if train: «|args.learning_rate = 3e-4; »Trainer(args=args).train()""",
    "imported code that may change it": """
        args = TrainingArguments(learning_rate=1e-5)
        adjust(args)
        «|args.learning_rate = 3e-4
        »Trainer(args=args)""",
    "an optimizer that is turned off": """
        LR = «1e-3|3e-4»
        optimizer = AdamW(weights, lr=LR) if own else None
        Trainer(args=TrainingArguments(learning_rate=LR), optimizers=(optimizer, None))""",
    "a class that is chosen": """
        from tokenizers.trainers import BpeTrainer
        tokenizer.train(files, BpeTrainer(vocab_size=100))
        args = read_arguments()
        «|args.learning_rate = 3e-4
        »trainer = trainers[method](model, args=args, train_dataset=rows)""",
    "no arguments": """
        trainer = SFTTrainer("model", train_dataset=rows)  # the quickstart«|
        trainer.args.learning_rate = 3e-4»
        trainer.train()""",
    "a second training": """
        Trainer(args=TrainingArguments(learning_rate=«1e-3|3e-4»)).train()
        Trainer(args=TrainingArguments(learning_rate=1e-5)).train()
        Trainer(args=TrainingArguments()).predict(test)""",
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_value_goes_where_the_script_has_it(check, name):
    check(SOURCES[name])


def test_a_constant_that_serves_something_else_stays(check):
    marked = """
        STEPS = 50
        args = TrainingArguments(
            warmup_steps=«STEPS|20»,
            save_steps=STEPS,
        )
        Trainer(args=args)"""
    notes = check(marked, {"warmup_steps": (50, 20)})
    assert "train.py:4: warmup_steps: `STEPS` -> 20. The old value stays for train.py:5" in notes


def test_a_computed_value_is_named_with_its_line(check):
    marked = """
        rate = 1e-4 * batch
        Trainer(args=TrainingArguments(learning_rate=«rate|3e-4», max_steps=len(rows) // 2))"""
    notes = check(marked, RATE | {"max_steps": (40, 40)})
    assert "train.py:3: learning_rate: `rate` -> 3e-4. It was computed at train.py:2" in notes
    assert "train.py:3: max_steps is left to the script to compute. The search ran with 40" in notes


@pytest.mark.parametrize("flags", ["--lr 1e-3", "--lr=0.001", "--l 1e-3", "--config more.yaml"])
def test_a_default_that_the_command_may_override_is_not_where_the_value_goes(check, flags):
    marked = """
        parser.add_argument("--lr", default=1e-3)
        args = parser.parse_args()
        Trainer(args=TrainingArguments(learning_rate=«args.lr|3e-4»))"""
    assert ("takes the place of your command's --l" in check(marked, flags=flags)) == ("--l" in flags)


def test_parsed_arguments_get_only_what_has_changed(check):
    marked = """
        def main():
            (args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
            «|args.learning_rate = 3e-4
            »Trainer(model, args).train()"""
    values = RATE | {"max_steps": (40, 40), "max_grad_norm": (1.0, 1.0)}
    check(marked, values, flags="--learning_rate 1e-3 --max_steps 40")


def test_parsed_arguments_that_deepspeed_has_copied_are_not_assigned_to(check):
    script = "(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()\nTrainer(model, args)"
    assert "Give it as --learning_rate" in check(script, flags="--deepspeed zero.json", expect=2)


def test_a_default_that_has_not_changed_is_not_added(check):
    values = {"learning_rate": (5e-5, 5e-5), "max_grad_norm": (1.0, 0.5), "num_train_epochs": (3.0, 3.0)}
    check("Trainer(args=TrainingArguments(«|max_grad_norm=0.5»))", values | {"warmup_steps": (0, 0)})


def test_a_length_that_only_the_space_file_has_is_written_too(check):
    check(
        "Trainer(args=TrainingArguments(learning_rate=«1e-3|3e-4», max_steps=«9|40»))", RATE | {"max_steps": (40, 40)}
    )


@pytest.mark.parametrize(
    ("versions", "key", "pair", "arguments"),
    [
        (FIVE, "warmup_steps", (0, 0.1), "«|warmup_steps=0.1»"),
        (FIVE, "warmup_ratio", (0.05, 0.1), "warmup_steps=«0.05|0.1»"),
        (FIVE, "warmup_steps", (0.05, 0.1), "warmup_ratio=«0.05|0.1»"),
        (FOUR, "warmup_ratio", (0, 0.1), "«|warmup_ratio=0.1»"),
        (FOUR, "warmup_steps", (10, 0.1), "warmup_steps=«10|0, warmup_ratio=0.1»"),
        (FOUR, "warmup_steps", (10, 20), "warmup_steps=«10|20»"),
        (FOUR, "warmup_steps", (10, 0), "warmup_steps=«10|0», warmup_ratio=«0.1|0»"),
    ],
)
def test_the_warmup_goes_under_the_name_that_counts(check, versions, key, pair, arguments):
    check(f"Trainer(args=TrainingArguments({arguments}))", {key: pair}, versions=versions)


def test_a_second_training_keeps_its_own_warmup(check):
    marked = """
        Trainer(args=TrainingArguments(warmup_steps=«5|0, warmup_ratio=0.2»)).train()
        Trainer(args=TrainingArguments(warmup_steps=50)).train()"""
    check(marked, {"warmup_steps": (5, 0.2)}, versions=FOUR)


def test_a_share_does_not_go_into_an_option_for_whole_numbers(check):
    marked = """
        @click.option("--warmup", default=0)
        def main(warmup):
            Trainer(args=TrainingArguments(warmup_steps=«warmup|0.1»))"""
    check(marked, {"warmup_steps": (0, 0.1)})


OPTIMIZERS = {
    "by position": "optimizer = torch.optim.AdamW(weights, «1e-3|3e-4»)",
    "by default": "optimizer = AdamW(weights«|, lr=3e-4»)",
    "in the arguments too": "LR = «1e-3|3e-4»\nTrainingArguments(learning_rate=LR)\nmake_optimizer(model, lr=LR)",
    "groups": 'AdamW([{"params": body, "lr": «1e-4|3e-5»}, {"params": head}], lr=«1e-3|3e-4»)',
    "groups of one constant": 'LR = «1e-4|3e-5»\nAdamW([dict(params=head, lr=10 * LR), {"params": body}], lr=LR)',
    "a computed group": 'AdamW([{"params": a, "lr": «|(»rate(a)«|) * 0.3»}, {"params": b}], lr=«1e-3|3e-4»)',
    "a class and its options": 'Trainer(optimizer_cls_and_kwargs=(SGD, {"lr": «1e-3|3e-4»}))',
    "one cycle": "OneCycleLR(SGD(weights, lr=«5e-3|1.5e-3»), «1e-3|3e-4»)",
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_all_the_rates_of_the_scripts_own_optimizer_are_scaled(check, name):
    check(OPTIMIZERS[name], has_own_optimizer=True)


def test_lightning_gets_values_on_its_trainer_its_module_and_its_optimizer(check):
    marked = """
        import lightning as L
        class Net(L.LightningModule):
            def __init__(self, lr=1e-2, decay=«0.01|0.1», noise=«0.1|0.2»):
                self.save_hyperparameters()
            def training_step(self, batch):
                for group in self.optimizers().param_groups:
                    group["lr"] = self.hparams.lr * min(1, self.global_step / 10)
                return self(batch + self.hparams.noise)
            def configure_optimizers(self):
                groups = [{"params": a, "weight_decay": self.hparams.decay}, {"params": b, "weight_decay": 0.0}]
                return AdamW(groups, lr=self.hparams.lr)
        L.Trainer(max_epochs=3«|, gradient_clip_val=0.5»).fit(Net(lr=«1e-3|3e-4»))"""
    values = {"weight_decay": (0.01, 0.1), "noise": (0.1, 0.2), "gradient_clip_val": (0, 0.5), "max_epochs": (3, 3)}
    check(marked, RATE | values, versions=LIGHTNING)


def test_a_module_of_another_file_gets_the_rate_that_it_is_handed(check):
    check("from model import Net\nfit(Net(learning_rate=«1e-3|3e-4»))", versions=LIGHTNING)


@pytest.mark.parametrize(
    ("script", "versions"),
    [
        ("from loop import train\ntrain()", FIVE),
        ("LightningCLI(Net)", LIGHTNING),
        ("".join(f"Trainer(args=TrainingArguments(learning_rate=rate({stage})))\n" for stage in (1, 2)), FIVE),
    ],
)
def test_a_value_without_a_sure_place_gives_no_script(check, script, versions):
    assert "learning_rate=3e-4" in check(script, versions=versions, expect=2)


def test_it_says_how_the_scripts_run_differs_from_the_trials(check):
    notes = check(SOURCES["a keyword"], curve=(1, 2), held_out=32)
    assert "held out 32" in notes
    assert "before its end" in notes


@pytest.mark.parametrize(
    ("start", "encoding", "newline"),
    [(codecs.BOM_UTF8, "utf-8", "\r\n"), (b"# coding: latin-1\n", "latin-1", "\n"), (b"", "utf-8", "\r")],
)
def test_the_encoding_and_the_line_endings_stay(search, tmp_path, start, encoding, newline):
    marked = "\f\nif 1:\n\tTrainingArguments(\n\t\t'é',\n\t\tlearning_rate=«1e-3|3e-4»,«|\n\t\tmax_grad_norm=0.5,»\n\t)"
    old, new = (start + MARK.sub(side, marked).replace("\n", newline).encode(encoding) for side in (r"\1", r"\2"))
    (tmp_path / "train.py").write_bytes(old)
    search(RATE | {"max_grad_norm": (1.0, 0.5)})
    words = [sys.executable, "-m", "tuner", "export", tmp_path / "run", "--into", tmp_path / "train.py"]
    assert subprocess.run(words, capture_output=True, check=True).stdout == new


@pytest.mark.parametrize(("mode", "advice"), [("w", "emptied it"), ("a", "train_tuned.py")])
def test_output_onto_the_script_itself_is_refused(search, tmp_path, mode, advice):
    script = tmp_path / "train.py"
    script.write_text(IMPORTS)
    search()
    with script.open(mode) as output:
        words = [sys.executable, "-m", "tuner", "export", tmp_path / "run", "--into", script]
        done = subprocess.run(words, stdout=output, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert advice in " ".join(done.stderr.split())
    assert script.read_text() == ("" if mode == "w" else IMPORTS)


def test_a_file_that_is_not_python_is_refused_with_its_line(check):
    assert "train.py:3: this is not valid Python" in check("x = 1\n!pip install trl\n", expect=2)


@pytest.mark.parametrize(
    ("name", "text", "flags", "cause"),
    [
        ("TRAIN.PY", "", [], "is empty"),
        ("train.ipynb", "{}", [], "is a notebook"),
        ("train.py", IMPORTS, ["--steps", 9], "does not go with"),
    ],
)
def test_what_cannot_be_exported_into_is_named(search, cli, tmp_path, name, text, flags, cause):
    (tmp_path / name).write_text(text)
    search()
    code, out, error = cli("export", "run", "--into", name, *flags)
    assert (code, out) == (2, "")
    assert cause in " ".join(error.split())


def test_the_answer_gives_the_command_that_makes_the_tuned_script(check, cli, tmp_path):
    check(SOURCES["a keyword"])
    run = RunFolder.read(tmp_path / "run")
    (command,) = list(next_steps(run, Status.of(run, False)))[-1].commands
    assert shlex.split(command.from_here())[1:] == ["export", "run", "--into", "train.py", ">", "train_tuned.py"]
