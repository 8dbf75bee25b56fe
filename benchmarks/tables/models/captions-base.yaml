# The model that ../captions.yaml fine-tunes. From there: tuner train models/captions-base.yaml --out captions-base
task: lm
max_epochs: 4
data: {train: ../shakespeare.txt, dev: ../shakespeare.txt, dev_limit: 64, block_size: 64, vocab_size: 1000}
model: {width: 64, layers: 2, heads: 2, dropout: 0.0}
batch_size: 32
learning_rate: 5e-3
warmup_ratio: 0.1
threads: 1
