# yaml-language-server: $schema=space.schema.json
# Fine-tune T5, Marian, mBART or NLLB. Point `data` at your own parallel text. Needs the hf extra.
train: seq2seq
metric: chrf                  # or bleu
max_epochs: 6
patience: 2

config:
  data:
    train: {source: data/train.en, target: data/train.de}   # or a TSV, Parquet, or {dataset: NAME_OR_FOLDER}
    dev: {source: data/dev.en, target: data/dev.de}
  model: google-t5/t5-small
  source_prefix: "translate English to German: "            # for T5 alone
  # source_language: eng_Latn # for NLLB; en_XX for mBART
  # target_language: deu_Latn
  # lora: {rank: 16}          # for a large model. Raise the rates tenfold with it
  metrics: [bleu, chrf]
  batch_size: 16
  label_smoothing: 0.1
  precision: auto
  schedule: linear
  learning_rate: 3e-4         # Marian, mBART and NLLB want about a tenth of T5's rates
  warmup_ratio: 0.1
  dropout: 0.1

space:
  learning_rate: {type: float, low: 3e-6, high: 3e-2, log: true}
  warmup_ratio: {type: float, low: 0.01, high: 0.4, log: true}
  dropout: {type: float, low: 0.0, high: 0.3}

search: {trainings: auto}     # it ends once one more training would gain little. A number is a budget to be used
confirm: true                 # train the best again on fresh seeds, while its gain is in doubt
soup: true                    # also average the best runs' weights, where the dev set gains
