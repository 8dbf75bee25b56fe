"""Tiny, randomly initialised speech models, and generated audio."""

import json

import numpy as np
import safetensors.torch
import soundfile
import tokenizers
import transformers

from tuner.training.scoring import normalize

TEXTS = ["Yes.", "no no", "Ọ̀rọ̀ náà dára", "don't go", "yes no"]


def tone(path, seconds=0.8, rate=16000, channels=1, pitch=300):
    wave = 0.3 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.tile(wave[:, None], channels), rate)


def recordings(folder):
    rows = []
    for index, text in enumerate(TEXTS):
        tone(folder / f"{index}.wav", 0.6 + index / 5, pitch=200 + 300 * index)
        rows.append(json.dumps({"audio_filepath": f"{index}.wav", "text": text}))
    (folder / "all.jsonl").write_text("\n".join(rows))
    return str(folder / "all.jsonl")


def whisper(folder, seconds=3, has_timestamps=False):
    letters = {letter: index for index, letter in enumerate(sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = transformers.WhisperTokenizer(vocab=letters | {"<|endoftext|>": 256}, merges=[])
    names = ["startoftranscript", "en", "zh", "translate", "transcribe", "startofprev", "nospeech", "notimestamps"]
    if has_timestamps:
        names.insert(5, "startoflm")
    tokenizer.add_special_tokens({"additional_special_tokens": [f"<|{name}|>" for name in names]})
    if has_timestamps:
        tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(50 * seconds + 1)])
    positions = 448 if has_timestamps else 48
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in names}
    special = {
        "decoder_start_token_id": ids["startoftranscript"],
        "eos_token_id": 256,
        "pad_token_id": 256,
        "bos_token_id": 256,
    }
    sizes = {
        f"{side}_{key}": n
        for side in ("encoder", "decoder")
        for key, n in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
    }
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=32,
        max_source_positions=50 * seconds,
        max_target_positions=positions,
        begin_suppress_tokens=None,
        **sizes,
        **special,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={f"<|{name}|>": ids[name] for name in ("en", "zh")},
        task_to_id={name: ids[name] for name in ("translate", "transcribe")},
        no_timestamps_token_id=ids["notimestamps"],
        max_length=positions,
        begin_suppress_tokens=[letters["Ġ"], 256],
        suppress_tokens=[letters["'"], letters["#"]],
        **special,
    )
    return saved(folder, model, tokenizer, transformers.WhisperFeatureExtractor(chunk_length=seconds))


def wav2vec2_config(**keys):
    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_kernel=(20, 16),
        conv_stride=(20, 16),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        mask_time_length=2,
    )
    config.update(keys)
    return config


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def wav2vec2(folder, **keys):
    """Pretrained only, so without a tokenizer."""
    return saved(folder, transformers.Wav2Vec2Model(wav2vec2_config(**keys)), transformers.Wav2Vec2FeatureExtractor())


def mms(folder):
    """With an adapter and characters for English, and others for Yoruba."""
    letters = {"eng": "abc", "yor": sorted(set(normalize(" ".join(TEXTS))) - {" "})}
    vocabularies = {}
    folder.mkdir()
    for language in ("yor", "eng"):
        symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", *letters[language]]
        vocabularies[language] = {symbol: index for index, symbol in enumerate(symbols)}
        config = wav2vec2_config(vocab_size=len(symbols), adapter_attn_dim=4, do_stable_layer_norm=True)
        config.feat_extract_norm = "layer"
        model = transformers.Wav2Vec2ForCTC(config)
        safetensors.torch.save_file(model._get_adapters(), folder / f"adapter.{language}.safetensors")
    (folder / "vocab.json").write_text(json.dumps(vocabularies))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), target_lang="eng")
    return saved(folder, model, tokenizer, transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True))


def w2v_bert(folder, **keys):
    """Like the published one, it is pretrained only, and its config has no vocabulary size."""
    config = transformers.Wav2Vec2BertConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_depthwise_kernel_size=3,
        **keys,
    )
    return saved(folder, transformers.Wav2Vec2BertModel(config), transformers.SeamlessM4TFeatureExtractor())
