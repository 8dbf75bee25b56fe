train: seq2seq
metric: perplexity
max_epochs: 2
config:
  data: {train: train.tsv, dev: dev.tsv, test: test.tsv, source_units: char}
  model: {width: 4, layers: 1, heads: 1, feedforward: 4, dropout: 0.0}
  batch_size: 4
  learning_rate: 1e-4
space:
  learning_rate: {type: float, low: 1e-4, high: 1e-3, log: true}
search: {trials: 9, concurrency: 1, keep_checkpoints: 1}
confirm: {top: 1, seeds: 2, max_seeds: 3}
