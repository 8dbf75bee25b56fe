"""What a program's checkpoint needs to load as the program's own output does."""

import os
import shutil
from pathlib import Path

_SIGNS = ("tokenizer_config.json", "preprocessor_config.json", "processor_config.json", "tokenizer.json")
_PARTS = (
    *("*tokenizer*", "*processor_config.json", "*vocab*", "merges.txt", "normalizer.json", "*chat_template*"),
    *("special_tokens_map.json", "added_tokens.json", "generation_config.json", "alphabet.json", "language_model"),
    *("*.model", "*.spm", "*.tiktoken", "bpe.codes", "tokenization_*.py", "*processing_*.py"),
)
_WEIGHTS = ("*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin", "adapter_model.bin")


def add_parts(trial_dir: Path, checkpoint: Path) -> None:
    """Copy in the tokenizer's and the processor's files that the program has saved apart from its Trainer's."""
    if not (checkpoint / "training_args.bin").exists() and not (checkpoint / "lightning.ckpt").exists():
        return
    wanted = [path for folder in _folders_with_parts(trial_dir) for pattern in _PARTS for path in folder.glob(pattern)]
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


def _folders_with_parts(trial_dir: Path) -> list[Path]:
    """Return the folders into which a tokenizer or a processor was saved, the nearest first."""
    found = []
    for parent, folders, files in os.walk(trial_dir):
        folders[:] = sorted(name for name in folders if not name.startswith("checkpoint-"))
        if not set(files).isdisjoint(_SIGNS):
            found.append(Path(parent))
    return sorted(found, key=lambda folder: len(folder.parts))


def command_to_merge(checkpoint: Path) -> list[str | Path] | None:
    """Return the command that makes a model of a checkpoint that holds only shards, or None if it holds a model."""
    if any(any(checkpoint.glob(pattern)) for pattern in _WEIGHTS):
        return None
    lightning = checkpoint / "lightning.ckpt"
    for folder in (checkpoint, lightning):
        if (folder / "zero_to_fp32.py").is_file():
            return ["python", folder / "zero_to_fp32.py", folder, checkpoint]
    if (shards := checkpoint / "pytorch_model_fsdp_0").is_dir():
        return ["accelerate", "merge-weights", shards, checkpoint]
    if lightning.is_dir():
        return ["python", "-m", "lightning.pytorch.utilities.consolidate_checkpoint", lightning]
    return None
