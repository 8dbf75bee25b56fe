task: seq2seq
data: {train: train.tsv, dev: dev.tsv, source_units: char}
model: {width: 4, layers: 1, heads: 1, feedforward: 4, dropout: 0.0}
batch_size: 4
learning_rate: 1e-2
max_epochs: 3
threads: 1
