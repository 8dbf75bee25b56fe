train: seq2seq
metric: wer
max_epochs: 4
config:
  data: {train: train.tsv, dev: dev.tsv, test: test.tsv, source_units: char}
  model: {width: 8, layers: 1, heads: 2, feedforward: 16}
  batch_size: 4
  learning_rate: 3e-4
space:
  learning_rate: {type: float, low: 1e-5, high: 0.1, log: true}
search: {trainings: auto, concurrency: 1}
confirm: true
