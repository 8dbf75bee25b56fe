data:
  train: /example/train.tsv
  dev: /example/dev.tsv
  test: /example/test.tsv
  source_units: char
model:
  width: 8
  layers: 1
  heads: 2
  feedforward: 16
batch_size: 4
learning_rate: 0.066
max_epochs: 4
seed: 0
task: seq2seq
metric: wer
mode: min
patience: 0
min_delta: 0.0
warmup_aware: true
threads: 1
