schedule: constant
learning_rate: 0.003
warmup_steps: 10
max_epochs: 4
seed: 0
