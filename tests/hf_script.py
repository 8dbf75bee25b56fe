"""An ordinary Trainer script. It knows of tuner only with --callback."""

import sys

import torch
import transformers


def train(arguments, callbacks=()):
    transformers.set_seed(arguments.seed)
    config = transformers.GPT2Config(
        vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(start, start + 8) % 8) for start in range(32)]
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        callbacks=list(callbacks),
    )
    trainer.train()
    return trainer


if __name__ == "__main__":
    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    parsed, rest = parser.parse_args_into_dataclasses(sys.argv[1:], return_remaining_strings=True)
    if "--callback=True" in rest:
        import tuner.hf

        train(parsed, [tuner.hf.ReportCallback()])
    else:
        train(parsed)
