"""Write the tiny random models and the made-up data that the cases read, as `models/` and `data/`."""

import json
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

_SAMPLING_RATE = 16_000
_NOTES = list("abcdef")
_NUMBERS = ["one", "two", "three", "four", "five", "six"]
_FRENCH = ["un", "deux", "trois", "quatre", "cinq", "sept"]
_OPINIONS = [["bad", "dull", "weak"], ["good", "fun", "fine"]]
_FILLERS = ["the", "film", "was", "very", "and", "plot"]
_MARKUP = ["system", "user", "assistant", "Question:", "Answer:", "<answer>", "</answer>", "negative", "positive"]
_WORDS = [*_NUMBERS, *_FRENCH, *_OPINIONS[0], *_OPINIONS[1], *_FILLERS, *_MARKUP, "count", "from"]
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {{ message.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def make_inputs(folder: Path) -> None:
    torch.manual_seed(0)
    _write_text_models(folder / "models")
    _write_speech_models(folder / "models")
    draw = random.Random(0)
    _write_text_data(folder / "data", draw)
    _write_speech_data(folder / "data", draw)
    _write_images(folder / "data")


def _tokenizer(template: str) -> transformers.PreTrainedTokenizerFast:
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<s>", "<unk>", *_WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing(single=template, special_tokens=[("</s>", 1), ("<s>", 2)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="</s>",
        bos_token="<s>",
        unk_token="<unk>",
        model_max_length=64,
        model_input_names=["input_ids", "attention_mask"],
    )


def _save(folder: Path, *parts: object) -> None:
    for part in parts:
        part.save_pretrained(folder)


def _write_text_models(folder: Path) -> None:
    shared = {"vocab_size": len(_WORDS) + 4, "pad_token_id": 0, "eos_token_id": 1}
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}

    # The weights start wide, so that an adapter can move the logits through a frozen head.
    llama = transformers.LlamaConfig(bos_token_id=2, initializer_range=0.15, **sizes, **shared)
    chat = _tokenizer("$A")
    chat.chat_template = _CHAT_TEMPLATE
    _save(folder / "llama", transformers.LlamaForCausalLM(llama), chat)

    bert = transformers.BertConfig(max_position_embeddings=64, **sizes, **shared)
    _save(folder / "bert", transformers.BertModel(bert), _tokenizer("<s> $A </s>"))

    t5 = transformers.T5Config(
        d_model=32, d_ff=64, d_kv=16, num_layers=1, num_heads=2, dropout_rate=0.0, decoder_start_token_id=0, **shared
    )
    _save(folder / "t5", transformers.T5ForConditionalGeneration(t5), _tokenizer("$A </s>"))


def _write_speech_models(folder: Path) -> None:
    wav2vec2 = transformers.Wav2Vec2Config(
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(16, 32),
        conv_kernel=(64, 20),
        conv_stride=(16, 20),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        mask_time_prob=0.0,
        layerdrop=0.0,
    )
    _save(folder / "wav2vec2", transformers.Wav2Vec2Model(wav2vec2))

    spaced = [f"Ġ{note}" for note in _NOTES]
    tasks = ["<|startoftranscript|>", "<|en|>", "<|translate|>", "<|transcribe|>", "<|startofprev|>"]
    special = ["<|endoftext|>", *tasks, "<|notimestamps|>"]
    ids = {token: index for index, token in enumerate(["Ġ", *_NOTES, *spaced, *special])}
    tokenizer = transformers.WhisperTokenizer(
        vocab=ids, merges=[("Ġ", note) for note in _NOTES], pad_token="<|endoftext|>", add_prefix_space=True
    )
    tokenizer.add_special_tokens({"extra_special_tokens": special})
    end = ids["<|endoftext|>"]
    marks = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end}
    marks["decoder_start_token_id"] = ids["<|startoftranscript|>"]
    config = transformers.WhisperConfig(
        vocab_size=len(ids),
        num_mel_bins=16,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        max_source_positions=50,
        max_target_positions=32,
        begin_suppress_tokens=None,
        init_std=0.1,
        **marks,
    )
    whisper = transformers.WhisperForConditionalGeneration(config)
    whisper.generation_config = transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={"<|en|>": ids["<|en|>"]},
        task_to_id={"transcribe": ids["<|transcribe|>"], "translate": ids["<|translate|>"]},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        **marks,
    )
    features = transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=1)
    _save(folder / "whisper", whisper, transformers.WhisperProcessor(features, tokenizer))


def _write_splits(folder: Path, row: Callable[[], dict], **sizes: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        lines = [json.dumps(row()) + "\n" for _ in range(size)]
        (folder / f"{split}.jsonl").write_text("".join(lines))


def _write_text_data(folder: Path, draw: random.Random) -> None:
    def review() -> dict:
        label = draw.randrange(2)
        words = draw.choices(_FILLERS, k=draw.randint(3, 7)) + draw.choices(_OPINIONS[label], k=2)
        draw.shuffle(words)
        is_mislabelled = draw.random() < 0.05
        return {"text": " ".join(words), "label": label ^ is_mislabelled}

    def translation() -> dict:
        numbers = draw.choices(range(len(_NUMBERS)), k=draw.randint(4, 5))
        english = " ".join(_NUMBERS[number] for number in numbers)
        french = " ".join(_FRENCH[number] for number in numbers)
        return {"translation": {"en": english, "fr": french}}

    def instruction() -> dict:
        first = draw.randrange(len(_NUMBERS))
        counted = (_NUMBERS * 2)[first + 1 : first + draw.randint(4, 7)]
        chatter = " ".join(draw.choices(_FILLERS, k=draw.randint(2, 4)))
        return {"instruction": f"{chatter} count from", "input": _NUMBERS[first], "output": " ".join(counted)}

    def problem() -> dict:
        row = instruction()
        return {"question": f"{row['instruction']} {row['input']}", "answer": row["output"]}

    def text() -> dict:
        return {"text": "Question: {question} Answer: {answer}".format(**problem())}

    def chat() -> dict:
        row = problem()
        asked = {"role": "user", "content": row["question"]}
        return {"messages": [asked, {"role": "assistant", "content": row["answer"]}]}

    def preference() -> dict:
        row = problem()
        wrong = " ".join(draw.choices(_NUMBERS + _FILLERS, k=len(row["answer"].split())))
        return {"question": row["question"], "better": row["answer"], "worse": wrong}

    _write_splits(folder / "reviews", review, train=800, validation=96, test=96)
    _write_splits(folder / "translations", translation, train=720)
    _write_splits(folder / "instructions", instruction, train=480)
    _write_splits(folder / "problems", problem, train=480, test=48)
    _write_splits(folder / "texts", text, train=480, validation=48)
    _write_splits(folder / "chats", chat, train=800, test=48)
    _write_splits(folder / "preferences", preference, train=480, test=48)


def _write_speech_data(folder: Path, draw: random.Random) -> None:
    """Write tunes of two or three notes, whose transcripts are the notes' names."""
    noise = np.random.default_rng(0)
    seconds = np.arange(int(0.15 * _SAMPLING_RATE)) / _SAMPLING_RATE
    pause = np.zeros(int(0.05 * _SAMPLING_RATE))
    clips = folder / "clips"
    clips.mkdir(parents=True)

    def tune() -> dict:
        notes = draw.choices(range(len(_NOTES)), k=draw.randint(2, 3))
        tones = [np.sin(2 * np.pi * 300 * 1.6**note * seconds) for note in notes]
        wave = np.concatenate([part for tone in tones for part in (tone, pause)])
        name = f"{draw.getrandbits(48):012x}.wav"
        soundfile.write(clips / name, 0.4 * wave + noise.normal(0, 0.02, len(wave)), _SAMPLING_RATE)
        return {"path": f"data/clips/{name}", "sentence": " ".join(_NOTES[note] for note in notes)}

    _write_splits(folder / "speech", tune, train=160, test=24)


def _write_images(folder: Path) -> None:
    """Write noisy copies of ten patterns, 8 pixels square."""
    patterns = torch.rand(10, 3, 8, 8)
    for split, size in {"train": 800, "test": 100}.items():
        labels = torch.randint(10, (size,))
        images = patterns[labels] + 0.3 * torch.randn(size, 3, 8, 8)
        torch.save((images, labels), folder / f"images-{split}.pt")
