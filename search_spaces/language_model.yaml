# yaml-language-server: $schema=space.schema.json
# Fine-tune a causal language model on your own text. Point `data` at your files. Needs the hf extra.
train: lm
metric: perplexity
max_epochs: 5
patience: 2

config:
  data:                       # plain text, or .jsonl with `text`, or with `prompt` and `response`
    train: data/train.txt
    dev: data/dev.txt
    block_size: 256
  model: distilbert/distilgpt2  # or a folder, or sizes to start from scratch: {width: 256, layers: 4, heads: 4}
  batch_size: 8
  weight_decay: 0.01
  precision: auto
  schedule: cosine
  learning_rate: 5e-5
  warmup_ratio: 0.05
  lr_decay: 0.1
  grad_clip: 1.0

space:
  learning_rate: {type: float, low: 5e-7, high: 5e-3, log: true}
  warmup_ratio: {type: float, low: 0.01, high: 0.4, log: true}
  lr_decay: {type: float, low: 0.01, high: 1.0, log: true}
  grad_clip: {type: float, low: 0.1, high: 5.0, log: true}

search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
