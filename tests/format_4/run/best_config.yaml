learning_rate: 0.001
rows: 1600
max_epochs: 4
seed: 0
