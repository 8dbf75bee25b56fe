learning_rate: 0.001
level: 1
max_epochs: 4
seed: 0
