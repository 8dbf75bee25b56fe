data:
  train: /example/train.txt
  dev: /example/dev.txt
  test: /example/test.txt
  block_size: 24
model: /example/base
lora:
  rank: 2
batch_size: 2
learning_rate: 0.004
validate_every: 30
max_epochs: 1
seed: 0
task: lm
metric: perplexity
mode: min
patience: 0
min_delta: 0.0
warmup_aware: true
threads: 1
