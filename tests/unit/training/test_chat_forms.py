"""A chat gives the same tokens and the same loss from every form and every kind of file, and nothing of it is lost."""

import json

import datasets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.chats import PLAIN, TOOL, TOOLS, WITH_A_CALL, blocks_of, call, learnt, tokenizer_of, turn
from tuner.errors import InputError
from tuner.training.tasks.lm.texts import Columns, read_examples

TEXTS = st.text('ab \n"{}é你', max_size=8).map(lambda text: f"x{text}")
ARGUMENTS = st.sampled_from([{}, {"port": "Brest"}, {"day": 2}, {"day": 1, "port": 'Å "q"'}])
EXCHANGES = st.lists(
    st.tuples(TEXTS, st.none() | st.tuples(ARGUMENTS, TEXTS), TEXTS, st.booleans()), min_size=1, max_size=3
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")

    def save(*rows, kind="jsonl"):
        if kind == "jsonl":
            (folder / "r.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        elif kind == "parquet":
            datasets.Dataset.from_list(list(rows)).to_parquet(folder / "r.parquet")
        else:
            datasets.Dataset.from_list(list(rows)).save_to_disk(folder / f"r.{kind}")
        return folder / f"r.{kind}"

    return save


def forms_of(system, exchanges):
    """The same chat, as each tool saves it. An exchange is a question, maybe a call, an answer, and its weight."""
    openai, sharegpt = [turn("system", system)] * bool(system), []
    for number, (question, use, answer, weight) in enumerate(exchanges):
        openai.append(turn("user", question))
        sharegpt.append({"from": "human", "value": question})
        if use:
            openai.append(
                turn("assistant", None, tool_calls=[call(json.dumps(use[0]), f"c{number}")], weight=int(weight))
            )
            openai.append(turn("tool", use[1], tool_call_id=f"c{number}"))
            asked = json.dumps({"name": "tide", "arguments": use[0]})
            sharegpt += [
                {"from": "function_call", "value": asked, "weight": int(weight)},
                {"from": "observation", "value": use[1]},
            ]
        openai.append(turn("assistant", answer, weight=int(weight)))
        sharegpt.append({"from": "gpt", "value": answer, "weight": int(weight)})
    has_calls = any(use for _, use, _, _ in exchanges)
    tools = {"tools": TOOLS} if has_calls else {}
    yield {"messages": openai} | tools
    yield {"conversations": sharegpt, "system": system, "tools": json.dumps([TOOL]) if has_calls else ""}
    parts = [[{"type": "text", "text": part} for part in (one["content"] or "").partition("\n")] for one in openai]
    yield {"messages": [one | {"content": content} for one, content in zip(openai, parts, strict=True)]} | tools
    first = next(index for index, one in enumerate(openai) if one.get("weight"))
    unweighted = [{key: value for key, value in one.items() if key != "weight"} for one in openai[:first]]
    yield {"prompt": unweighted, "completion": openai[first:]} | tools
    if not has_calls and all(weight for *_, weight in exchanges):
        *history, (question, answer) = [[question, answer] for question, _, answer, _ in exchanges]
        instruction, _, rest = question.partition("\n")
        split = {"instruction": instruction, "input": rest} if rest else {"instruction": question, "input": ""}
        yield split | {"output": answer, "system": system, "history": history}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.just("") | TEXTS, EXCHANGES, st.sampled_from(["qwen3", "llama3_1", "gemma4", "glm4moe", "gptoss"]))
def test_every_form_in_every_kind_of_file_gives_the_same_tokens_and_loss(saved, system, exchanges, template):
    exchanges[-1] = (*exchanges[-1][:3], True)
    tokenizer = tokenizer_of(template)
    got = set()
    for row in forms_of(system, exchanges):
        for kind in ("jsonl", "parquet", "dataset"):
            (block,), _ = blocks_of(saved(row, kind=kind), tokenizer)
            got.add((block.ids.tobytes(), block.predicted.tobytes()))
    assert len(got) == 1
    spans = learnt(tokenizer, block.ids, block.predicted)
    assert len(spans) == sum(1 + bool(use) for _, use, _, weight in exchanges if weight)
    assert exchanges[-1][2].strip() in spans[-1]


def test_arrows_nulls_do_not_become_arguments(saved):
    chats = [
        [PLAIN[0], turn("assistant", tool_calls=[call(arguments)])] for arguments in ({"port": "Brest"}, {"day": 2})
    ]
    tokenizer = tokenizer_of("qwen2_5")
    blocks, _ = blocks_of(saved(*({"messages": chat} for chat in chats), kind="parquet"), tokenizer)
    assert '"arguments": {"day": 2}}' in learnt(tokenizer, blocks[1].ids, blocks[1].predicted)[0]


WITH_TOOLS = ["llama3_1", "qwen2_5", "qwen3", "qwen3_5_think", "gemma4", "glm4moe", "glm5", "gptoss"]


@pytest.mark.parametrize("name", [*WITH_TOOLS, "llama3", "llama3_1_v2", "gemma3", "phi3_5", "phi4", "mistral"])
def test_the_loss_is_trls_own_but_for_what_follows_a_stop_token(saved, name):
    tokenizer = tokenizer_of(f"{name}_training")
    row = {"messages": WITH_A_CALL, "tools": TOOLS} if name in WITH_TOOLS else {"messages": PLAIN}
    (block,), _ = blocks_of(saved(row), tokenizer)
    theirs = tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), return_assistant_tokens_mask=True)
    assert block.ids.tolist() == theirs["input_ids"]
    expected = [
        span.strip().replace("<|end|>\n<eos>", "<|end|>")
        for span in learnt(tokenizer, block.ids, theirs["assistant_masks"])
    ]
    assert [span.strip() for span in learnt(tokenizer, block.ids, block.predicted)] == expected


@pytest.mark.parametrize(
    ("name", "call_ends", "last", "stops"),
    [
        ("llama3_1", '"Brest"}}<|eot_id|>', "A2<|eot_id|>", {"<|eot_id|>"}),
        ("qwen3", "</tool_call><|im_end|>", "<think>\n\n</think>\n\nA2<|im_end|>", {"<|im_end|>"}),
        ("gemma4", "<tool_call|><|tool_response>", "A2<turn|>", {"<turn|>", "<|tool_response>"}),
        ("glm5", "</tool_call><|observation|>", "</think>A2<|user|>", {"<|user|>", "<|observation|>"}),
        ("gptoss", '"Brest"}<|call|>', "<|channel|>final<|message|>A2<|return|>", {"<|return|>", "<|call|>"}),
    ],
)
def test_with_the_models_own_template_each_turn_ends_with_its_stop_token(saved, name, call_ends, last, stops):
    tokenizer = tokenizer_of(name)
    (block,), maker = blocks_of(saved({"messages": WITH_A_CALL, "tools": TOOLS}), tokenizer)
    spans = learnt(tokenizer, block.ids, block.predicted)
    assert (len(spans), spans[-1]) == (3, last)
    assert spans[0].endswith(call_ends)
    assert not any(word in "".join(spans) for word in ("SYS", "U0", "U2", "RESULT", "high tide"))
    assert set(tokenizer.convert_ids_to_tokens(list(maker.stop_ids))) == stops


@pytest.mark.parametrize("name", ["gemma4", "qwen3", "glm5"])
def test_words_beside_a_call_are_learnt_and_the_tools_answer_is_not(saved, name):
    chat = [*WITH_A_CALL[:2], WITH_A_CALL[2] | {"content": "LOOKING"}, *WITH_A_CALL[3:]]
    (block,), _ = blocks_of(saved({"messages": chat, "tools": TOOLS}), tokenizer := tokenizer_of(name))
    text = " ".join(learnt(tokenizer, block.ids, block.predicted))
    assert [word in text for word in ("LOOKING", "Brest", "A1", "A2", "RESULT", "U2")] == [True] * 4 + [False] * 2


TWO_CALLS = [PLAIN[0], turn("assistant", tool_calls=[call({"port": "Brest"}), call({"port": "Cork"})])]
NO_ARGUMENTS = (
    "{% for m in messages %}<|a|>{{ m.role }}:{{ m.content }}"
    "{{ (m.tool_calls or [{}])[0].get('function', {}).name }}<|e|>{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "row", "words"),
    [
        ("phi4_mini", {"messages": WITH_A_CALL}, "leaves out the call of tide in turn 3"),
        ("phi3_5", {"messages": WITH_A_CALL}, "leaves out the tool's text in turn 4"),
        ("smollm2", {"messages": PLAIN, "tools": TOOLS}, "leaves out the row's `tools`"),
        ("gptoss", {"messages": TWO_CALLS}, "leaves out the call of tide in turn 2"),
        (NO_ARGUMENTS, {"messages": WITH_A_CALL}, "leaves out the arguments of tide"),
        ("llama3_1", {"messages": [PLAIN[0], WITH_A_CALL[2] | {"content": "So"}]}, "the text beside the tool call"),
        ("llama3", {"messages": [PLAIN[0], PLAIN[1] | {"reasoning_content": "Hm"}]}, "leaves out the reasoning"),
        ("qwen3", {"conversations": [{"from": "narrator", "value": "x"}]}, "turn 1 has the role 'narrator'"),
        ("qwen3", {"messages": [PLAIN[0], PLAIN[1] | {"weight": 0.5}]}, "only 0 and 1"),
        ("qwen3", {"messages": [PLAIN[0], turn("assistant", tool_calls=[call("{port")])]}, "not a JSON object"),
        ("qwen3", {"messages": WITH_A_CALL, "system": "Other"}, "two different system prompts"),
        ("qwen3", {"messages": PLAIN, "images": ["a.png"]}, "`images` would go unused"),
        ("qwen3", {"prompt": "a", "response": "b", "input": "c"}, "`input` would go unused"),
        ("qwen3", {"prompt": "a", "response": "b", "system": "c"}, "`system` would go unused"),
        ("qwen3", {"prompt": "a", "chosen": "b", "rejected": "c"}, "preference data.*tuner init --from"),
        ("qwen3", {"prompt": "2+2=", "completion": "5", "label": 0}, "bad answer"),
        ("qwen3", {"question": "Why?", "input": "", "output": "So."}, "no instruction"),
        (
            "qwen3",
            {"messages": [PLAIN[0], turn("assistant", [{"type": "text", "text": "a", "train": False}])]},
            "in part",
        ),
        ("deepseekv3", {"messages": [PLAIN[0], turn("assistant", "<think>Hm</think>A")]}, "leaves out the reasoning"),
        ("qwen3", {"messages": PLAIN, "label": False}, "bad answer.*tuner init --from"),
    ],
)
def test_what_would_vanish_is_refused_with_its_row_and_its_cause(saved, template, row, words):
    with pytest.raises(InputError, match=f"r.jsonl:2: .*{words}"):
        blocks_of(saved({"messages": PLAIN}, row), tokenizer_of(template))


@pytest.mark.parametrize(
    ("row", "columns", "unread"),
    [
        ({"messages": PLAIN[:2], "prompt": "U1", "id": 7}, {}, "prompt, id"),
        ({"instruction": "U1", "input": "", "output": "A1", "text": "### U1 ### A1"}, {}, "text"),
        ({"messages": PLAIN[:2], "chosen": "a", "rejected": "b"}, {"ignore": ["chosen", "rejected"]}, None),
        ({"question": "U1", "answer": "A1"}, {"instruction": "question", "response": "answer"}, None),
    ],
)
def test_a_column_that_only_repeats_or_labels_the_row_is_no_obstacle(saved, row, columns, unread):
    (block,), _ = blocks_of(path := saved(row), tokenizer := tokenizer_of("llama3"), **columns)
    assert learnt(tokenizer, block.ids, block.predicted) == ["A1<|eot_id|>"]
    list(read_examples(str(path), "train", Columns(**columns), notes := []))
    assert [note.split(": ")[-1] for note in notes] == ([f"{unread}."] if unread else [])


def test_a_template_that_writes_calls_and_no_list_of_tools_learns_the_calls(saved):
    tokenizer = tokenizer_of(NO_ARGUMENTS.replace(".name }}", " | tojson if m.tool_calls else '' }}"))
    (block,), maker = blocks_of(saved({"messages": WITH_A_CALL, "tools": TOOLS}), tokenizer)
    assert '"name": "tide"' in learnt(tokenizer, block.ids, block.predicted)[0]
    assert "list `tools`" in next(maker.notes())


def test_an_instruction_that_is_named_as_the_prompt_keeps_its_input(saved):
    path = saved({"instruction": "Translate.", "input": "Cat", "output": "Chat"})
    (block,), _ = blocks_of(path, tokenizer := tokenizer_of("qwen3"), prompt="instruction", response="output")
    assert tokenizer.decode(block.ids[~block.predicted].tolist()) == "Translate.\nCat"


@pytest.mark.parametrize("name", ["llama3_1", "qwen3", "gptoss"])
def test_an_assistant_may_speak_first(saved, name):
    chat = [turn("system", "S"), turn("assistant", "Hi"), turn("user", "U"), turn("assistant", "A")]
    (block,), _ = blocks_of(saved({"messages": chat}), tokenizer := tokenizer_of(name))
    greeting, _ = learnt(tokenizer, block.ids, block.predicted)
    assert "Hi<|" in greeting
    assert "S<|" not in greeting


def test_rows_that_are_too_long_are_refused_skipped_or_cut_and_counted(saved):
    texts = [("a", "b"), ("a", "b" * 20), ("a" * 20, "b")]
    path = saved(*({"prompt": prompt, "response": response} for prompt, response in texts))
    tokenizer = tokenizer_of("qwen3")
    with pytest.raises(InputError, match=r"2 of 3 rows are longer.*data.too_long"):
        blocks_of(path, tokenizer, 10)
    blocks, maker = blocks_of(path, tokenizer, 10, "skip")
    assert ([len(block.ids) for block in blocks], next(maker.notes())[:23]) == ([3], "2 of 3 rows are skipped")
    blocks, maker = blocks_of(path, tokenizer, 10, "cut")
    assert [len(block.ids) for block in blocks] == [3, 10]
    assert [note.split()[5] for note in maker.notes()] == ["cut", "skipped,"]
