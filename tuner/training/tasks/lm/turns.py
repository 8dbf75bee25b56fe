"""Read a chat's turns and tools in OpenAI's, ShareGPT's or TRL's terms, and give them one form for the template."""

import contextlib
import json
from typing import Any

Turn = dict[str, Any]
"""A `role` and a `content`, and maybe `tool_calls`, `reasoning`, `name`, `tool_call_id` and a `weight` of 0."""

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= dict.fromkeys(("assistant", "gpt", "model", "bot", "chatgpt", "function_call", "tool_call"), "assistant")
_ROLES |= dict.fromkeys(("tool", "function", "observation", "function_response", "tool_response", "ipython"), "tool")
_CALLING_ROLES = ("function_call", "tool_call")  # whose text is the call
_REASONING = ("reasoning_content", "reasoning", "thinking")
_WEIGHTS = ("weight", "train", "training", "loss")


class ChatError(Exception):
    """A chat cannot be trained on as it stands."""


def parsed(cell: Any) -> Any:
    """Parse a list or a mapping that a table holds as JSON text. Anything else stays as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return json.loads(cell)
    return cell


def is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(parsed(turn), dict) for turn in cell)


def read_turns(cell: Any) -> list[Turn]:
    if not is_chat(cell):
        raise ChatError('messages must be a list of {"role": ..., "content": ...}')
    turns = []
    for number, given in enumerate(cell, 1):
        try:
            turns.append(_turn({key: value for key, value in parsed(given).items() if value is not None}))
        except ChatError as error:
            raise ChatError(f"turn {number} {error}") from None
    return turns


def _turn(given: dict[str, Any]) -> Turn:
    role = given.get("role", given.get("from"))
    calls = parsed(given.get("tool_calls") or given.get("function_call")) or []
    if not isinstance(role, str) or not (calls or given.keys() & {"content", "value"}):
        raise ChatError("needs a `role` and a `content`")
    role = role.strip().lower()
    if role not in _ROLES:
        raise ChatError(f"has the role '{role}', and not system, user, assistant or tool")
    content = given.get("content", given.get("value", ""))
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    if given.get("train_detail") or any(part.get(key) == 0 for part in parts for key in _WEIGHTS):
        raise ChatError("is to be learnt only in part, and a turn is learnt whole or not at all")
    if role in _CALLING_ROLES and not calls:
        calls, content = parsed(content), ""
    turn: Turn = {"role": _ROLES[role], "content": _text_of(content, is_result=_ROLES[role] == "tool")}
    turn |= {key: given[key] for key in ("name", "tool_call_id") if given.get(key)}
    if calls and turn["role"] != "assistant":
        raise ChatError("has a tool call, and is not the assistant's")
    if calls:
        turn["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    if reasoning := next(filter(None, map(given.get, _REASONING)), None):
        turn["reasoning"] = _text_of(reasoning, is_result=False)
    weight = next((given[key] for key in _WEIGHTS if key in given), 1)
    if weight not in (0, 1):
        raise ChatError(f"has the weight {weight!r}, and only 0 and 1 can be trained")
    return turn if weight else turn | {"weight": 0}


def _text_of(content: Any, is_result: bool) -> str:
    if isinstance(content, str):
        return content
    parts = [_text_of_part(parsed(part)) for part in content] if isinstance(content, list) else [None]
    if None not in parts and (parts or not is_result):
        return "".join(map(str, parts))  # most templates would print the list itself
    if is_result:
        return json.dumps(content, ensure_ascii=False)
    raise ChatError("has content that is not text")


def _text_of_part(part: Any) -> str | None:
    if not isinstance(part, dict) or part.get("type", "text") not in ("text", "input_text", "output_text"):
        return None
    if "type" not in part and len(part) != 1:  # a mapping of another kind
        return None
    keys = ("text", "content", "value") if "type" in part else ("text",)
    return next((part[key] for key in keys if isinstance(part.get(key), str)), None)


def _call(given: Any) -> dict[str, Any]:
    given = parsed(given)
    function = parsed(given.get("function") or given) if isinstance(given, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ChatError('has a tool call that is not {"name": ..., "arguments": ...}')
    arguments = parsed(function.get("arguments") or function.get("parameters") or {})  # OpenAI's are JSON text
    if not isinstance(arguments, dict):
        raise ChatError(f"calls {function['name']} with arguments that are not a JSON object")
    call = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return call | {"id": given["id"]} if given.get("id") else call


def name_results(turns: list[Turn]) -> None:
    """Give each tool's turn the name of the call that it answers, which some templates print."""
    waiting: list[dict[str, Any]] = []
    for turn in turns:
        if turn["role"] == "assistant":
            waiting = list(turn.get("tool_calls", []))
        elif turn["role"] == "tool" and waiting:
            call = next((call for call in waiting if call.get("id") == turn.get("tool_call_id")), waiting[0])
            waiting.remove(call)
            turn.setdefault("name", call["function"]["name"])


def read_tools(cell: Any) -> list[dict[str, Any]]:
    """Return the tools' schemas as OpenAI has them. ShareGPT's files hold the bare functions."""
    given = parsed(cell) or []
    tools = [parsed(tool) for tool in (given if isinstance(given, list) else [given])]
    if not all(isinstance(tool, dict) for tool in tools):
        raise ChatError("`tools` must be a list of JSON schemas")
    return [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]
