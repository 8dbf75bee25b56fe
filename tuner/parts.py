"""What a checkpoint needs to load as the program's own output does, and what it needs only to resume."""

import json
import os
import shutil
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from tuner.session import LAST_MODEL_FILE

TRAINER_STATE = "trainer_state.json"
LIGHTNING_FILE = "lightning.ckpt"
_SIGNS = ("tokenizer_config.json", "preprocessor_config.json", "processor_config.json", "tokenizer.json")
_PARTS = (
    *("*tokenizer*", "*processor_config.json", "*vocab*", "merges.txt", "normalizer.json", "*chat_template*"),
    *("special_tokens_map.json", "added_tokens.json", "generation_config.json", "alphabet.json", "language_model"),
    *("*.model", "*.spm", "*.tiktoken", "bpe.codes", "tokenization_*.py", "*processing_*.py"),
)
_WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
_WEIGHTS = (*_WHOLE_WEIGHTS, "*.safetensors", "adapter_model.bin")
_OURS_TO_RESUME = ("tuner_optimizer.*", "tuner_raw_weights.*")
# DeepSpeed's files are not among these, since `zero_to_fp32.py` takes the weights from its optimizer's.
_TRAINERS_TO_RESUME = ("optimizer.pt", "optimizer.bin", "optimizer_0/*", "rank*-of-*-optimizer.pt")


def only_to_resume(files: Collection[str]) -> list[str]:
    """Return those of a checkpoint's files that no model is loaded from. A format of the user's own has none."""
    patterns = _OURS_TO_RESUME + (_TRAINERS_TO_RESUME if TRAINER_STATE in files else ())
    return [file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns)]


def weights_in(folder: Path) -> set[Path]:
    return {path for pattern in _WEIGHTS for path in folder.glob(pattern)}


def add_parts(trial_dir: Path, checkpoint: Path) -> None:
    """Copy in the tokenizer's and the processor's files that the program has saved apart from its Trainer's."""
    if not (checkpoint / "training_args.bin").exists() and not (checkpoint / LIGHTNING_FILE).exists():
        return
    if merged := _merged_model(trial_dir, checkpoint):
        _put_in_place_of_adapters(merged, checkpoint)
    wanted = [
        path for folder in _folders_with(trial_dir, _SIGNS) for pattern in _PARTS for path in folder.glob(pattern)
    ]
    if not (checkpoint / "adapter_config.json").exists():  # beside which a model's config would be taken for the model
        wanted += trial_dir.glob("config.json")
    for path in wanted:
        target = checkpoint / path.name
        if target.exists():
            continue
        if path.is_file():
            shutil.copy(path, target)
        elif path.name in ("additional_chat_templates", "language_model"):
            shutil.copytree(path, target)


def _merged_model(trial_dir: Path, checkpoint: Path) -> Path | None:
    """Return the whole model that the program has made of these very adapters after its training, if it has.

    Adapters alone lack what the program did to their base model, such as new tokens, labels or a pooler.
    """
    mark = trial_dir / LAST_MODEL_FILE
    state = checkpoint / TRAINER_STATE
    if not (holds_only_adapters(checkpoint) and mark.exists()):
        return None
    if state.exists() and str(json.loads(state.read_bytes())["global_step"]) != mark.read_text():
        return None
    for folder in _folders_with(trial_dir, ("config.json",)):
        weights = [path for pattern in _WHOLE_WEIGHTS for path in folder.glob(pattern)]
        if weights and all(path.stat().st_mtime >= mark.stat().st_mtime for path in weights):
            return folder
    return None


def _put_in_place_of_adapters(merged: Path, checkpoint: Path) -> None:
    (checkpoint / "adapter").mkdir()
    for path in checkpoint.glob("adapter_*"):
        path.rename(checkpoint / "adapter" / path.name)
    for pattern in (*_WHOLE_WEIGHTS, "*.index.json", "config.json", "generation_config.json", "*.py"):
        for path in merged.glob(pattern):
            shutil.copy(path, checkpoint)


def holds_only_adapters(checkpoint: Path) -> bool:
    return (checkpoint / "adapter_config.json").exists() and (checkpoint / "training_args.bin").exists()


def _folders_with(trial_dir: Path, names: tuple[str, ...]) -> list[Path]:
    """Return the folders that hold one of these files, the nearest first, without the Trainer's checkpoints."""
    found = []
    for parent, folders, files in os.walk(trial_dir):
        folders[:] = sorted(name for name in folders if not name.startswith("checkpoint-"))
        if not set(files).isdisjoint(names):
            found.append(Path(parent))
    return sorted(found, key=lambda folder: len(folder.parts))


def command_to_merge(checkpoint: Path) -> list[str | Path] | None:
    """Return the command that makes a model of a checkpoint that holds only shards, or None if it holds a model."""
    if weights_in(checkpoint):
        return None
    lightning = checkpoint / LIGHTNING_FILE
    for folder in (checkpoint, lightning):
        if (folder / "zero_to_fp32.py").is_file():
            return ["python", folder / "zero_to_fp32.py", folder, checkpoint]
    if (shards := checkpoint / "pytorch_model_fsdp_0").is_dir():
        return ["accelerate", "merge-weights", shards, checkpoint]
    if lightning.is_dir():
        return ["python", "-m", "lightning.pytorch.utilities.consolidate_checkpoint", lightning]
    return None
