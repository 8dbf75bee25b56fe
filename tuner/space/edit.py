"""Change values in a user's own YAML or JSON file, and keep the rest as it is."""

import copy
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedBase, CommentedMap
from ruamel.yaml.util import load_yaml_guess_indent

from tuner.space import dotted, yaml_io


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def edit(text: str, changes: Mapping[str, Any], removals: Iterable[str] = ()) -> str:
    """The text with dotted keys set and removed. Order and comments stay."""
    if is_json(text):
        tree = json.loads(text)
        _apply(tree, changes, removals)
        indent = re.search(r"\n([ \t]+)\S", text)
        return json.dumps(tree, indent=indent[1] if indent else None, ensure_ascii=False) + "\n"

    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    # The first key that is nested in another shows how far this file indents its mappings.
    nested = re.search(r"(?m)^[^\s#].*:[ \t]*(#.*)?\n(\s*(#.*)?\n)*(?P<indent> +)[^\s#-]", text)
    tree, sequence, offset = load_yaml_guess_indent(text, yaml=yaml)
    offset = offset or 0
    yaml.indent(mapping=len(nested["indent"]) if nested else 2, sequence=max(sequence or 2, offset + 2), offset=offset)
    # Through our own dump, whose spelling of numbers and words every YAML reader takes the same way.
    _apply(tree, {key: yaml.load(yaml_io.dump([value]))[0] for key, value in changes.items()}, removals)
    result = io.StringIO()
    yaml.dump(tree, result)
    return result.getvalue()


def _unshare(tree: Any, key: str) -> None:
    """Give the key's parents copies of their own, or the change would reach every alias of them."""
    for step in dotted.resolve(tree, key)[:-1]:
        if not isinstance(dotted.get(tree, str(step)), Mapping | list):
            return
        is_merged = isinstance(tree, CommentedMap) and step not in dict(tree.non_merged_items())
        if isinstance(tree[step], CommentedBase) and (tree[step].anchor.value or is_merged):
            tree[step] = copy.deepcopy(tree[step])
            tree[step].yaml_set_anchor(None)
        tree = tree[step]


def _apply(tree: Any, changes: Mapping[str, Any], removals: Iterable[str]) -> None:
    for key, value in changes.items():
        _unshare(tree, key)
        dotted.put(tree, key, value)
    for key in removals:
        *outer, last = dotted.resolve(tree, key)
        holder = tree
        for step in outer:
            holder = holder[step]
        del holder[last]
