"""This module tells which trainer wrote a log, and has that trainer's module read it or write a space around it."""

import json
import re
from pathlib import Path

from tuner.errors import InputError
from tuner.files import read_text
from tuner.trainers import huggingface, joeynmt, llamafactory
from tuner.trainers.huggingface import STATE_FILE
from tuner.trainers.inspect.diagnose import Diagnosis
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.joeynmt import VALIDATIONS_FILE


def read_log(path: Path) -> Log:
    if path.is_dir():
        path = _log_in(path)
    text = read_text(path)
    if llamafactory.is_its_log(text):
        return huggingface.read_state(path, llamafactory.as_trainer_state(path, text))
    is_json = text.lstrip().startswith(("{", "["))
    if not is_json:
        if re.search(r"(?mi)^\W*steps\W*:", text):
            return joeynmt.read_validations(path, text)
        found = "is empty" if not text.strip() else f"is neither a {STATE_FILE} nor a JoeyNMT {VALIDATIONS_FILE}"
        raise InputError(f"{path} {found}.")
    try:
        state = json.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a {STATE_FILE}.") from None
    except json.JSONDecodeError as error:
        is_cut = len(text[error.pos :].strip().splitlines()) <= 1 and text.count("{") > text.count("}")
        fault = "is truncated: it ends in mid-JSON. Copy it again" if is_cut else f"is not valid JSON: {error.msg}"
        raise InputError(f"{path}:{error.lineno}: the file {fault}.") from None
    return huggingface.read_state(path, {"log_history": state} if isinstance(state, list) else state)


def _log_in(folder: Path) -> Path:
    # Shorter names first, so that checkpoint-900 comes before checkpoint-1000.
    saved = sorted(
        folder.glob(f"checkpoint-*/{STATE_FILE}"), key=lambda path: (len(path.parent.name), path.parent.name)
    )
    for path in (folder / STATE_FILE, folder / VALIDATIONS_FILE, folder / llamafactory.LOG_FILE, *saved[-1:]):
        if path.is_file():
            return path
    raise InputError(f"{folder} holds no {STATE_FILE} and no {VALIDATIONS_FILE}.")


def space_around(log: Log, found: Diagnosis) -> str:
    return (huggingface if log.trainer == "hf" else joeynmt).starter_space(log, found)
