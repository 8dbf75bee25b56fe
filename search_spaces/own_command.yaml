# yaml-language-server: $schema=space.schema.json
# Tune a program as it is: here, a script around the Hugging Face Trainer. Put in your own command.
# The Trainer and Lightning report by themselves. Of any other program, the printed lines are read:
# `tuner run space.yaml --dry-run --log past.log` shows which of them would be epochs.
command: python finetune.py ${args} --output_dir ${trial_dir} --seed ${seed}
metric: wer                   # also finds eval_wer or eval/wer
max_epochs: 10
patience: 3

config:                       # each of these reaches the program as --key=value
  num_train_epochs: 10
  eval_strategy: epoch
  lr_scheduler_type: linear
  learning_rate: 1e-5
  warmup_steps: 50
  max_grad_norm: 1.0

space:
  learning_rate: {type: float, low: 1e-7, high: 1e-3, log: true}
  warmup_steps: {type: int, low: 5, high: 150, log: true}
  max_grad_norm: {type: float, low: 0.3, high: 30, log: true}

search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
