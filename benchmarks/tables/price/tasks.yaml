# What the tables beside this file were recorded from. `learning_rate` is each task's usual recipe.
# Data: CMUdict (Carnegie Mellon University); Multi30k (Elliott, Frank, Sima'an and Specia, 2016); Shakespeare;
# Griko (Zanon Boito, Anastasopoulos, Lekakou, Villavicencio and Besacier, 2018). The tables hold only scores.
# A task that is `set_aside` had no part in choosing any default.
g2p:
  about: spelling to sound from scratch, as in the demo
  dev_words: 1489
  config:
    task: seq2seq
    metric: wer
    max_epochs: 12
    data: {train: "cmudict:train", dev: "cmudict:dev", train_limit: 2048, dev_limit: 500, source_units: char}
    model: {width: 48, layers: 2, heads: 4, feedforward: 96, dropout: 0.0}
    batch_size: 32
    eval_batch_size: 256
    label_smoothing: 0.1
    schedule: cosine
    learning_rate: 1.0e-3
    warmup_steps: 100
    lr_decay: 0.1
  vary: {warmup_steps: [10, 350], lr_decay: [0.002, 1.0], grad_clip: [0.1, 30.0]}
g2p-long:
  about: thousands of updates, from scratch
  dev_words: 1489
  config:
    task: seq2seq
    metric: wer
    max_epochs: 4
    data: {train: "cmudict:train", dev: "cmudict:dev", train_limit: 12800, dev_limit: 500, source_units: char}
    model: {width: 48, layers: 1, heads: 4, feedforward: 96, dropout: 0.0}
    batch_size: 16
    eval_batch_size: 256
    learning_rate: 1.0e-3
    warmup_ratio: 0.05
multi30k-overfit:
  about: translation from scratch on little data, which overfits
  config:
    task: seq2seq
    metric: loss
    max_epochs: 24
    data:
      train: {source: multi30k/train.de, target: multi30k/train.en}
      dev: {source: multi30k/dev.de, target: multi30k/dev.en}
      train_limit: 512
      dev_limit: 128
      lowercase: true
      vocab_size: 600
    model: {width: 64, layers: 1, heads: 2, feedforward: 128, dropout: 0.0}
    batch_size: 16
    max_output_length: 1
    learning_rate: 1.0e-3
    warmup_ratio: 0.1
  shorter: [4, 6, 8, 12]
  vary: {warmup_ratio: [0.01, 0.4], lr_decay: [1.0], grad_clip: [0.1, 30.0]}
whisper-griko:
  about: whisper-tiny on a language that it does not know
  dev_words: 135
  config:
    task: asr
    metric: wer
    max_epochs: 2
    data: {train: griko/train.jsonl, dev: griko/dev.jsonl, train_limit: 96, dev_limit: 24}
    model: openai/whisper-tiny
    language: it
    short_window: true
    short_validation: true
    timestamps: 0.0
    batch_size: 3
    precision: auto
    learning_rate: 1.0e-5
    warmup_ratio: 0.1
distilgpt2-lora:
  about: LoRA on plain text, for several passes
  config:
    task: lm
    metric: loss
    max_epochs: 3
    data: {train: shakespeare/train.txt, dev: shakespeare/dev.txt, train_limit: 96, dev_limit: 32, block_size: 48}
    model: distilbert/distilgpt2
    lora: {rank: 8, alpha: 16}
    batch_size: 3
    precision: auto
    schedule: cosine
    learning_rate: 2.0e-4
    warmup_ratio: 0.05
  vary: {warmup_ratio: [0.4], lr_decay: [1.0], grad_clip: [30.0]}
trl-lora:
  about: TRL's SFT with LoRA on SmolLM2, for one pass over chats
  trainer: trl
  config:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: true
    examples: 128
    num_train_epochs: 1
    per_device_train_batch_size: 2
    learning_rate: 2.0e-4
    warmup_steps: 0.05
shakespeare-short:
  about: a language model from scratch, for one pass that is too short
  config:
    task: lm
    metric: loss
    max_epochs: 4
    validate_every: 64
    data: {train: shakespeare/train.txt, dev: shakespeare/dev.txt, dev_limit: 128, block_size: 64, vocab_size: 500}
    model: {width: 64, layers: 2, heads: 2, dropout: 0.0}
    batch_size: 16
    eval_batch_size: 64
    learning_rate: 1.0e-3
    warmup_ratio: 0.1
  vary: {max_epochs: [12], warmup_ratio: [0.01, 0.4], lr_decay: [1.0], grad_clip: [0.1, 30.0]}
t5-de-en:
  about: t5-small on a direction that it was not trained on, for one pass
  set_aside: true
  config:
    task: seq2seq
    metric: loss
    max_epochs: 4
    validate_every: 24
    data:
      train: {source: multi30k/train.de, target: multi30k/train.en}
      dev: {source: multi30k/dev.de, target: multi30k/dev.en}
      train_limit: 384
      dev_limit: 64
    model: google-t5/t5-small
    source_prefix: "translate German to English: "
    batch_size: 4
    max_output_length: 1
    precision: auto
    learning_rate: 3.0e-4
    warmup_ratio: 0.1
trl-full:
  about: TRL's SFT on all of distilgpt2, for several passes
  trainer: trl
  set_aside: true
  config:
    model: distilbert/distilgpt2
    lora: false
    examples: 64
    num_train_epochs: 3
    per_device_train_batch_size: 4
    learning_rate: 2.0e-5
    warmup_steps: 0.1
multi30k:
  about: translation from scratch, with an inverse square root
  set_aside: true
  config:
    task: seq2seq
    metric: loss
    max_epochs: 6
    data:
      train: {source: multi30k/train.de, target: multi30k/train.en}
      dev: {source: multi30k/dev.de, target: multi30k/dev.en}
      train_limit: 4096
      dev_limit: 256
      lowercase: true
      vocab_size: 1000
    model: {width: 48, layers: 1, heads: 2, feedforward: 96, dropout: 0.0}
    batch_size: 32
    max_output_length: 1
    schedule: inverse_sqrt
    learning_rate: 5.0e-4
    warmup_steps: 100
