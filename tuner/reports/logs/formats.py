"""Find the named numbers in a printed line, by the format of the trainer that printed it."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tuner.curves import is_held_out, plain_name
from tuner.rates import is_rate
from tuner.reports.logs.line import Kind, Line, is_position
from tuner.session import numbers_in

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
WHOLE_IN_GROUPS = r"[1-9]\d{0,2}(?:,\d{3})+"  # as in 12,500
SIDE = r"train|training|dev|val|valid|validation|eval|test"
_PAIR = re.compile(
    rf"""(?<![\w/.-])
    (?:(?P<best>best)\ (?:so\ far\ )?)?
    (?:(?P<side>{SIDE}|val\.)\ )?
    (?P<key>[a-z_][\w/.-]{{0,80}})['"]?
    (?:\ ?\((?:(?P<side_after>{SIDE})|%)\))?
    (?:\ *[:=]\s*(?:['"]|tensor\(|np\.float\d+\()?
       # `val loss 4.2` is plain enough without a sign, if it has a side and decimals
       |(?(side)|(?(best)|(?!)))\ +(?=[-\d]*\.\d))
    (?P<value>{WHOLE_IN_GROUPS}(?:\.\d+)?|{NUMBER})(?![\w:]|[.,-]\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_ONLY_A_NUMBER = re.compile(NUMBER, re.IGNORECASE)

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
# tqdm: its figures are running averages, redrawn many times an epoch.
_BAR = re.compile(r"^.*?(?:\d+%\|[^|]*\| *\S+|\d+\w*) \[\d+:\d\d[^\]]*(?:/s|s/\w+)[^\]]*\]")
_SAVED_FILE = re.compile(r"(?<!\S)\S{1,500}\.(?:ckpt|nemo|pth?|safetensors)\b\S*")  # as in val_wer=0.12-epoch=3.ckpt
_SOURCE_LINE = re.compile(r"\d\d:\d\d:\d\d\S* \(?[\w.]+:\d+[\])]")  # NeMo's `10:00:00 wer:319]` names a module
_HEADING = re.compile(
    rf"\[({SIDE})\]|(?:^|(?<=[\s|]))({SIDE})(?: set| results)?(?::| \|| epoch:?|(?<=results) -)(?= )", re.IGNORECASE
)
_SIDE_FIELD = re.compile(rf"""\b(?:split|phase|subset)['"]? ?[:=] ?['"]?({SIDE})(?![\w/.-])""", re.IGNORECASE)
_EPOCH = re.compile(r"(?<![\w/.-])epoch[ :=#\[]+(\d+(?:\.\d+)?)|\b(\d+)epoch\b", re.IGNORECASE)
_STEP = re.compile(rf"(?<![\w/.-])(?:step|iter|iteration)[ :=#\[]+({WHOLE_IN_GROUPS}|\d+)(?![\w.])", re.IGNORECASE)
_RANK = re.compile(r"\b(?:local_|global_)?rank[ :=]*(\d+)\]|^\[default(\d+)\]:|^\W*rank[ :=]*(\d+)\b", re.IGNORECASE)

_ESPNET_BATCHES = re.compile(r"\b\d+epoch:(\w+):\d+-\d+batch: ")
_FAIRSEQ = re.compile(
    r"(?:\| INFO \| |\]\[)(?P<tag>[\w.-]+)(?: \| |\]\[INFO\] - )(?P<stats>epoch \d+(?::| \|).*|\{\"epoch\": .*)"
)
_OLDER_FAIRSEQ = re.compile(
    r"\| epoch (?P<epoch>\d+)(?:(?P<batches>: +\d+ / \d+)| \| valid on '(?P<subset>[\w.-]+)' subset| \|)"
)
_FAIRSEQ_STAT = re.compile(rf"(?<=\| )(\w+) ({NUMBER})(?= \||$)")
_LIGHTNING_SAVE = re.compile(
    rf"Epoch (?P<epoch>\d+), global step (?P<step>\d+): '?(?P<key>[^\s']+)'? "
    rf"(?:reached (?P<value>{NUMBER})|was not in top)"
)
_LIGHTNING_BAR = re.compile(r"Epoch (?P<epoch>\d+): +100%\|[^|]*\| *\d+/\d+ \[[^,]*,[^,]*, (?P<figures>[^\]]*)\]")


def read_line(text: str) -> Line:
    text = _COLOUR.sub("", text).lstrip("\ufeff")
    if bar := _lightning_bar(text):
        return bar
    if "/s" in text or "s/" in text:
        text = _BAR.sub("", text)
    readers: list[Callable[[str], Line | None]] = [
        _fairseq,
        _older_fairseq,
        _espnet_batches,
        _lightning_save,
        _hugging_face,
    ]
    known = (read(text) for read in readers)
    line = next(filter(None, known), None) or _any_trainer(text)
    line.rank = _first_number(_RANK, text)
    return line


def read_by_pattern(text: str, pattern: re.Pattern[str], metric: str) -> Line | None:
    text = _COLOUR.sub("", text).lstrip("\ufeff")
    match = pattern.search(text)
    if match is None:
        return None
    groups = match.groupdict() or {metric: match[1]}
    texts = {key: found.strip().rstrip(",%") for key, found in groups.items() if found}
    values = numbers_in(unquoted(texts))
    plain = read_line(text)
    return Line(text, _rates(plain.values) | values, epoch=plain.epoch, step=plain.step, rank=plain.rank)


def _rates(values: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in values.items() if is_rate(name)}


def _first_number(pattern: re.Pattern[str], text: str) -> float | None:
    match = pattern.search(text)
    return to_number(match[match.lastindex or 0]) if match else None


def _sided(side: str, values: dict[str, float]) -> dict[str, str]:
    """Map each name to its form with the split's prefix. The rate and the position belong to the whole line."""
    return {
        name: f"{side}_{name}"
        for name in values
        if not (is_rate(name) or is_position(name) or plain_name(name) == "grad_norm" or _has_side(name))
    }


def _has_side(name: str) -> bool:
    return is_held_out(name) or name.lower().startswith(("train", "test_", "test/", "best_"))


def _renamed(values: dict[str, float], names: dict[str, str]) -> dict[str, float]:
    return {names.get(name, name): value for name, value in values.items()}


def _any_trainer(text: str) -> Line:
    """Parse a line of any trainer, including those that name their splits.

    Examples are ESPnet's `[train] ... [valid] ...`, SpeechBrain's `train loss: ... - valid loss: ...` and JoeyNMT's.
    """
    field = _SIDE_FIELD.search(text)
    whole_side = field[1] if field else None
    values = json_in(text)
    if values is not None:
        return _line_of(text, [(whole_side, values)])
    cleaned = _SAVED_FILE.sub("", _SOURCE_LINE.sub("", text))
    first, *rest = _HEADING.split(cleaned)
    parts = [(whole_side, pairs_in(first))]
    for in_brackets, free, part in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        parts.append((in_brackets or free, pairs_in(part)))
    epoch = _first_number(_EPOCH, cleaned)
    step = _first_number(_STEP, cleaned)
    return replace(_line_of(text, parts), epoch=epoch, step=step)


def _line_of(text: str, parts: list[tuple[str | None, dict[str, float]]]) -> Line:
    """Build a line from its parts. Each part has its split, if the line names one, and its values."""
    values: dict[str, float] = {}
    names_by_side: dict[str, dict[str, str]] = {"train": {}, "test": {}}
    for word, found in parts:
        side = (word or "").lower().removesuffix("ing")
        names = _sided(side, found) if side else {}
        values |= _renamed(found, names)
        names_by_side.setdefault(side, {}).update(names)
    return Line(text, values, of_training=names_by_side["train"], of_test=names_by_side["test"])


def _espnet_batches(text: str) -> Line | None:
    match = _ESPNET_BATCHES.search(text)
    if match is None:
        return None
    values = pairs_in(text[match.end() :])
    return Line(text, _renamed(values, _sided(match[1], values)), Kind.PARTIAL)


def _fairseq(text: str) -> Line | None:
    """Parse a fairseq line. The logger's name is `train_inner`, `train`, or that of the subset that was scored."""
    match = _FAIRSEQ.search(text)
    if match is None:
        return None
    tag, stats = match["tag"], match["stats"].rstrip()
    is_fairseqs = tag == "train_inner" or "num_updates" in stats or f'"{tag}_' in stats  # others log so too
    return _fairseq_line(text, tag, stats) if is_fairseqs else None


def _older_fairseq(text: str) -> Line | None:
    """Parse a line of fairseq before 0.10, which has no logger's name."""
    match = _OLDER_FAIRSEQ.match(text)
    if match is None or not re.search(r"\b(num_updates|wps)\b", text):
        return None
    return _fairseq_line(text, match["subset"] or ("train_inner" if match["batches"] else "train"), text.rstrip())


def _fairseq_line(text: str, tag: str, stats: str) -> Line:
    values = json_in(stats) or pairs_in(stats) or {name: float(value) for name, value in _FAIRSEQ_STAT.findall(stats)}
    values = {name.removeprefix(f"{tag}_"): value for name, value in values.items()}
    is_a_side = is_held_out(f"{tag}_") or tag in ("train", "train_inner", "test")
    names = _sided(tag if is_a_side else f"valid_{tag}", values)
    kind = Kind.PARTIAL if tag == "train_inner" else Kind.PLAIN
    of_training = names if tag == "train" else {}
    return Line(text, _renamed(values, names), kind, _first_number(_EPOCH, stats), of_training=of_training)


def _lightning_save(text: str) -> Line | None:
    """Parse the line that Lightning, and also NeMo, prints about saving a checkpoint."""
    match = _LIGHTNING_SAVE.search(text)
    if match is None:
        return None
    values = {match["key"]: float(match["value"])} if match["value"] else {}
    return Line(text, values, Kind.CHECKPOINT, epoch=float(match["epoch"]), step=float(match["step"]))


def _lightning_bar(text: str) -> Line | None:
    match = _LIGHTNING_BAR.match(text)
    if match is None or match.end() < len(text.rstrip()):  # then something else was printed after it
        return None
    values = {name: value for name, value in pairs_in(match["figures"]).items() if is_held_out(name)}
    return Line(text, values, Kind.BAR, epoch=float(match["epoch"]))


def _hugging_face(text: str) -> Line | None:
    """Parse a dict printed by the Hugging Face Trainer. A launcher may have put the rank or the time before it."""
    before, brace, rest = text.partition("{'")
    if not brace:
        return None
    line = Line(text, pairs_in(brace + rest))
    if "train_runtime" in line.values:
        return replace(line, kind=Kind.CLOSING)
    if any(name.endswith("_runtime") for name in line.values):
        return replace(line, kind=Kind.UNTRAINED) if line.epoch == 0 else line
    if {"loss", "learning_rate", "epoch"} <= line.values.keys() and not any(map(is_held_out, line.values)):
        # As W&B has them. `train_loss` is the closing mean.
        is_of_the_line = {name for name in line.values if is_rate(name) or is_position(name) or name == "grad_norm"}
        names = {name: f"train/{name}" for name in line.values if name not in is_of_the_line}
        return Line(text, _renamed(line.values, names), of_training=names)
    return None if before.strip() else line  # another program's, which may name the epoch before it


def pairs_in(text: str) -> dict[str, float]:
    """Return the numbers in a printed dict, or in `key=value` and `Key: value` pairs."""
    matches = list(_PAIR.finditer(text))
    bare_keys = Counter(match["key"] for match in matches if not _prefix(match))
    values = {}
    last_prefix = ""
    for match in matches:
        prefix = _prefix(match)
        if prefix:
            last_prefix = prefix
        elif bare_keys[match["key"]] > 1:  # as in `dev loss: 1 wer: 2 test loss: 3 wer: 4`
            prefix = last_prefix
        values[prefix + match["key"]] = to_number(match["value"])
    return values


def _prefix(match: re.Match[str]) -> str:
    """Return the prefix for the pair's key, such as `best_val_` for `Best val acc: 0.9`."""
    words = (match["best"], match["side"] or match["side_after"])
    return "".join(f"{word.lower().rstrip('.')}_" for word in words if word)


def to_number(text: str) -> float:
    return float(text.replace(",", ""))


def json_in(text: str) -> dict[str, float] | None:
    """Return the numbers in the JSON object that ends the text, or None. A logger may have put the time before it."""
    start = 0 if text.lstrip().startswith("{") else text.find('{"')
    if start < 0:
        return None
    try:
        return numbers_in(json.loads(text[start:], object_hook=unquoted))
    except (ValueError, RecursionError, AttributeError):
        return None


def unquoted(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row with numbers in place of the strings that spell one."""
    quoted = {key: value for key, value in row.items() if isinstance(value, str) and _ONLY_A_NUMBER.fullmatch(value)}
    return row | {key: float(value) for key, value in quoted.items()}
