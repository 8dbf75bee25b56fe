train: train.py:train
metric: wer
max_epochs: 4
config: {learning_rate: 1e-3, level: 1}
space:
  level: {choices: [1.01, 1.2, 9, 0.9]}
search: {sampler: grid, concurrency: 1, retries: 1}
