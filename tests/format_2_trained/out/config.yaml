learning_rate: 0.01
task: seq2seq
max_epochs: 3
threads: 1
batch_size: 4
data:
  train: /example/train.tsv
  dev: /example/dev.tsv
  source_units: char
model:
  width: 4
  layers: 1
  heads: 1
  feedforward: 4
  dropout: 0.0
