# A search around train.py, whose values are the baseline. It and its output folder stay as they are.
command: python train.py
script: train.py  # it gets no flags: each trial's values are set on its trainer
metric: eval_loss
mode: min
max_epochs: 4  # how many times a trial evaluates

config:  # as its trainer has them, for 24 updates
  learning_rate: 0.01
  max_grad_norm: 1.0
  warmup_steps: 0
  num_train_epochs: 3

space:
  learning_rate: {type: float, low: 0.0001, high: 1, log: true}
  max_grad_norm: {type: float, low: 0.2, high: 5, log: true}
  warmup_steps: {type: float, low: 0.01, high: 0.3, log: true}  # a share of the run

search:
  trainings: auto  # it ends once one more training would gain little. A number is a budget to be used
  past_runs: [mine]  # your earlier run, which is not trained again if it proves to be this training
confirm: true  # train the best again on fresh seeds, while its gain is in doubt
# resources: {gpus: 2}  # as many as your own run has, or a trial trains at another batch
