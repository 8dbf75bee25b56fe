data:
  train: /example/train.tsv
  dev: /example/dev.tsv
  test: /example/test.tsv
  source_units: char
model:
  width: 4
  layers: 1
  heads: 1
  feedforward: 4
  dropout: 0.0
batch_size: 4
learning_rate: 0.03
max_epochs: 2
seed: 0
task: seq2seq
metric: perplexity
mode: min
patience: 0
min_delta: 0.0
warmup_aware: true
threads: 1
