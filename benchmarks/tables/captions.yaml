# What captions.jsonl was recorded from: a small model of Shakespeare, fine-tuned on a few hundred English captions of
# Multi30k (Elliott, Frank, Sima'an and Specia, 2016).
train: lm
metric: perplexity
max_epochs: 12
config:
  model: ./captions-base/best_checkpoint
  data: {train: multi30k/train.en, dev: multi30k/dev.en, train_limit: 128, dev_limit: 64, block_size: 64}
  batch_size: 8
  eval_batch_size: 32
space:
  learning_rate: {choices: [1e-4, 3e-4, 1e-3, 2e-3, 4e-3, 1e-2]}
  schedule: {choices: [constant, linear, wsd]}
  warmup_ratio: {choices: [0.02, 0.3]}
  weight_decay: {choices: [0.0, 1.0]}
