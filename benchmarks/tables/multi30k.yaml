# What multi30k.jsonl was recorded from. The data is Multi30k (Elliott, Frank, Sima'an and Specia, 2016).
train: seq2seq
metric: perplexity
max_epochs: 12
config:
  data:
    train: {source: multi30k/train.de, target: multi30k/train.en}
    dev: {source: multi30k/dev.de, target: multi30k/dev.en}
    train_limit: 2400
    dev_limit: 300
    lowercase: true
    vocab_size: 1000
  model: {width: 48, layers: 1, heads: 2, feedforward: 96, dropout: 0.0}
  batch_size: 48
  eval_batch_size: 100
  max_output_length: 1      # only perplexity is recorded
  label_smoothing: 0.1
  schedule: inverse_sqrt
space:
  learning_rate: {choices: [0.001, 0.002, 0.005, 0.01, 0.02, 0.05]}
  warmup_steps: {choices: [5, 30, 120, 350]}
  weight_decay: {choices: [0.0, 0.1, 0.5]}
  grad_clip: {choices: [0.25, 5.0]}
