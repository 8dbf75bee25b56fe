# yaml-language-server: $schema=space.schema.json
# A transformer for translation, from scratch. Point `data` at your own parallel text.
train: seq2seq
metric: chrf                  # or bleu, wer, cer, perplexity
max_epochs: 20
patience: 4

config:
  data:
    train: {source: data/train.de, target: data/train.en}   # or one TSV file: data/train.tsv
    dev: {source: data/dev.de, target: data/dev.en}
    # test: {source: data/test.de, target: data/test.en}    # scored once, at the end
    units: sentencepiece
    vocab_size: 4000
  model: {width: 256, layers: 3, heads: 4, dropout: 0.1}
  metrics: [bleu, chrf]
  batch_size: 2048
  batch_type: tokens
  betas: [0.9, 0.98]
  label_smoothing: 0.1
  precision: auto
  schedule: linear
  learning_rate: 1e-3
  warmup_ratio: 0.1
  lr_decay: 0.1
  grad_clip: 1.0

space:
  learning_rate: {type: float, low: 1e-5, high: 1e-1, log: true}
  warmup_ratio: {type: float, low: 0.01, high: 0.5, log: true}
  lr_decay: {type: float, low: 0.01, high: 1.0, log: true}
  grad_clip: {type: float, low: 0.1, high: 5.0, log: true}

search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
