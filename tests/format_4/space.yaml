train: train.py:train
metric: loss
max_epochs: 4
config: {learning_rate: 1e-4, rows: 1600}
space:
  learning_rate: {type: float, low: 1e-6, high: 1e-2, log: true}
pilot: {scale: [rows]}
search:
  trainings: auto
  concurrency: 1
  past_runs: [{params: {learning_rate: 1e-4}, value: 2.3}]
confirm: true
