# yaml-language-server: $schema=space.schema.json
# Fine-tune Whisper with LoRA: little memory, and checkpoints of a few MB. Needs the asr extra.
# Point `data` at your manifests and name the language.
train: asr
metric: wer                   # cer for a script without spaces
max_epochs: 8
patience: 3

config:
  data:                       # or a dataset: {dataset: NAME_OR_FOLDER, split: train}
    train: data/train.jsonl
    dev: data/dev.jsonl
  model: openai/whisper-tiny  # or whisper-small, whisper-large-v3, or a folder
  language: en
  short_window: true          # train on a window as long as your longest clip, which is faster. The model keeps its 30 s
  lora: {rank: 16, alpha: 32, dropout: 0.05}
  gradient_checkpointing: false   # true if memory runs out
  batch_size: 8
  precision: auto
  schedule: linear
  learning_rate: 5e-4         # adapters want about ten times the rate of full fine-tuning
  warmup_ratio: 0.1

space:
  learning_rate: {type: float, low: 5e-6, high: 5e-2, log: true}
  warmup_ratio: {type: float, low: 0.02, high: 0.4, log: true}
  lora.rank: {choices: [4, 16, 64]}
  lora.dropout: {type: float, low: 0.0, high: 0.2}

search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
