train: train.py:train
metric: wer
max_epochs: 4
config: {level: 1}
space:
  level: {choices: [0.8, 1.5]}
search: {sampler: grid, concurrency: 1, trainings: 6}
confirm: true
