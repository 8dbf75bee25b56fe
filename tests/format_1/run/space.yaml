train: train.py:train
metric: wer
max_epochs: 4
patience: 2
config: {schedule: constant, learning_rate: 1e-3, warmup_steps: 10}
space:
  learning_rate: {choices: [2e-3, 3e-3, 1e-5, 1.0, 0.5, 4e-3]}
search: {sampler: grid, concurrency: 1}
confirm: {top: 1, seeds: 2}
