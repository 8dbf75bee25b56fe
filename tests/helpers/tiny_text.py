"""Tiny, randomly initialised text models, each with its family's own tokenizer class."""

import json
import string

import sentencepiece
import tokenizers
import transformers

from tests.helpers.tiny import saved

CHATML = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
_SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 128}
_PIECES = [(piece, -1.0) for piece in ["▁", *string.ascii_lowercase, ":"]]


def llama_tokenizer(template=CHATML):
    """As Llama 2's, it puts BOS and a space before every text."""
    symbols = ["<unk>", "<s>", "</s>", "▁", "\n", *string.ascii_letters, *'<>/.,:?{}"', "▁t", "▁to", "\n\n"]
    vocabulary = {symbol: index for index, symbol in enumerate(symbols)}
    merges = [("▁", "t"), ("▁t", "o"), ("\n", "\n")]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>"))
    inner.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
    )
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", unk_token="<unk>", chat_template=template
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|start|>", "<|end|>"]})
    return tokenizer


def llama(folder, template=CHATML):
    tokenizer = llama_tokenizer(template)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **_SIZES)
    return saved(folder, transformers.LlamaForCausalLM(config), tokenizer)


def gemma3(folder):
    tokenizer = llama_tokenizer()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(
        text_config=_SIZES | {"vocab_size": len(tokenizer)},
        vision_config=vision | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    return saved(folder, transformers.Gemma3ForConditionalGeneration(config), tokenizer)


def qwen3_5(folder):
    tokenizer = llama_tokenizer()
    linear = {"linear_key_head_dim": 4, "linear_value_head_dim": 4, "linear_num_key_heads": 2}
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    config = transformers.Qwen3_5Config(
        text_config=_SIZES | linear | layers | {"vocab_size": len(tokenizer), "linear_num_value_heads": 2},
        vision_config={"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 16},
    )
    return saved(folder, transformers.Qwen3_5ForConditionalGeneration(config), tokenizer)


def t5(folder):
    tokenizer = transformers.T5Tokenizer(vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *_PIECES], extra_ids=0)
    config = transformers.T5Config(
        vocab_size=len(tokenizer), d_model=32, d_kv=16, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    return saved(folder, transformers.T5ForConditionalGeneration(config), tokenizer)


def _bart_like(config_class, tokenizer, **keys):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32, "layerdrop": 0.0}
    sides = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    special = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = config_class(vocab_size=len(tokenizer), d_model=32, max_position_embeddings=40, **sides, **special, **keys)
    return transformers.AutoModelForSeq2SeqLM.from_config(config)


def marian(folder):
    """With two target languages."""
    folder.mkdir()
    with (folder / "source.spm").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([string.ascii_lowercase]), model_writer=file, model_type="char", minloglevel=2
        )
    symbols = ["</s>", "<unk>", ">>deu<<", ">>nld<<", *(piece for piece, _ in _PIECES), "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({symbol: index for index, symbol in enumerate(symbols)}))
    pieces = str(folder / "source.spm")
    tokenizer = transformers.MarianTokenizer(pieces, pieces, str(folder / "vocab.json"))
    model = _bart_like(transformers.MarianConfig, tokenizer, decoder_start_token_id=tokenizer.pad_token_id)
    return saved(folder, model, tokenizer)


_FAIRSEQ_PIECES = [("<s>", 0.0), ("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *_PIECES]


def mbart(folder):
    """The language comes after a text."""
    tokenizer = transformers.MBartTokenizer(vocab=_FAIRSEQ_PIECES)
    return saved(folder, _bart_like(transformers.MBartConfig, tokenizer), tokenizer)


def mbart50(folder):
    """The language comes before a text."""
    tokenizer = transformers.MBart50Tokenizer(vocab=[("<unk>", 0.0), ("<s>", 0.0), ("</s>", 0.0), *_PIECES])
    return saved(folder, _bart_like(transformers.MBartConfig, tokenizer, decoder_start_token_id=2), tokenizer)


def nllb(folder):
    vocabulary = {piece: index for index, (piece, _) in enumerate(_FAIRSEQ_PIECES)}
    tokenizer = transformers.NllbTokenizer(vocab=vocabulary, merges=[])
    return saved(folder, _bart_like(transformers.M2M100Config, tokenizer), tokenizer)
