# yaml-language-server: $schema=space.schema.json
# Fine-tune a chat model with LoRA. Only the assistant's turns are in the loss. Needs the hf extra.
train: lm
metric: perplexity
max_epochs: 3

config:
  data:                       # rows of {"messages": [{"role": "user", "content": "..."}, ...]}
    train: data/train.jsonl   # or Parquet, or a dataset: {dataset: NAME_OR_FOLDER, split: train}
    dev: data/dev.jsonl
    block_size: 2048          # the longest chat, in tokens. Shorter ones cost only their own length
  model: HuggingFaceTB/SmolLM2-135M-Instruct   # any model with a chat template, or a folder
  lora: {rank: 16, alpha: 32, dropout: 0.05}
  gradient_checkpointing: false   # true if memory runs out
  batch_size: 4
  accumulate: 2
  precision: auto
  schedule: cosine
  learning_rate: 2e-4         # adapters want about ten times the rate of full fine-tuning
  warmup_ratio: 0.05

space:
  learning_rate: {type: float, low: 2e-6, high: 2e-2, log: true}
  warmup_ratio: {type: float, low: 0.01, high: 0.3, log: true}
  lora.rank: {choices: [4, 16, 64]}
  lora.dropout: {type: float, low: 0.0, high: 0.2}

search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
soup: true                    # also average the best runs' weights, where the dev set gains
