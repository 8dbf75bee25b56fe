# yaml-language-server: $schema=space.schema.json
# Fine-tune Whisper on your own recordings. Point `data` at your manifests and name the language.
# Needs the asr extra. For a CTC model, change `model` and remove `language` and `short_window`.
train: asr
metric: wer
max_epochs: 8
patience: 3                   # small data overfits early; a trial is ranked by its best epoch

config:
  data:                       # NeMo JSONL, Common Voice TSV, CSV, Parquet, a dataset, or Kaldi's wav.scp
    train: data/train.jsonl
    dev: data/dev.jsonl
    # test: data/test.jsonl   # scored once, at the end
  model: openai/whisper-tiny  # or whisper-small, or a folder
  language: en
  short_window: true          # train on a window as long as your longest clip, which is faster. The model keeps its 30 s
  freeze_encoder: false
  batch_size: 8
  precision: auto
  schedule: linear
  learning_rate: 1e-5
  warmup_ratio: 0.1
  grad_clip: 1.0

space:
  learning_rate: {type: float, low: 1e-7, high: 1e-3, log: true}
  warmup_ratio: {type: float, low: 0.02, high: 0.4, log: true}
  grad_clip: {type: float, low: 0.3, high: 30, log: true}

search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
soup: true                    # also average the best runs' weights, where the dev set gains
