train: lm
metric: perplexity
max_epochs: 1
config:
  data: {train: train.txt, dev: dev.txt, test: test.txt, block_size: 24}
  model: base
  lora: {rank: 2}
  batch_size: 2
  learning_rate: 1e-6
  validate_every: 30
space:
  learning_rate: {choices: [0.004, 0.02]}
search: {concurrency: 1}
asha: false
soup: true
