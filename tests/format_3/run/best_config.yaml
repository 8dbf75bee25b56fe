level: 0.8
max_epochs: 4
seed: 0
