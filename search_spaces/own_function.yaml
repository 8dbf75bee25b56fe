# yaml-language-server: $schema=space.schema.json
# Tune a function of your own. It takes the config and calls tuner.report each epoch.
train: own_function.py:train  # beside this file; it may import its neighbours
metric: perplexity            # for a name that tuner does not know, add mode: min or mode: max
max_epochs: 8

config:                       # what you use now; the function also gets max_epochs and seed
  schedule: cosine
  learning_rate: 1e-3
  warmup_steps: 20
  grad_clip: 1.0
  examples: 2048

space:                        # what to search
  learning_rate: {type: float, low: 1e-5, high: 1e-1, log: true}
  warmup_steps: {type: int, low: 1, high: 128, log: true}
  grad_clip: {choices: [0.1, 1.0, 5.0]}

pilot: {scale: [examples, warmup_steps]}   # what shrinks with the data, in the small runs that look for the rate
search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
