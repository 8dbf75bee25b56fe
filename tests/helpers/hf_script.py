"""An ordinary Trainer script. It knows of tuner only with --callback."""

import sys

import torch
import transformers


def new_model(trial=None):
    sizes = {"vocab_size": 8, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def trainer_of(arguments, callbacks=()):
    rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(start, start + 8) % 8) for start in range(32)]
    dev = [dict.fromkeys(("input_ids", "labels"), torch.arange(start, start + 7) % 8) for start in range(32)]
    return transformers.Trainer(
        model_init=new_model, args=arguments, train_dataset=rows, eval_dataset=dev, callbacks=list(callbacks)
    )


def train(arguments, callbacks=()):
    trainer = trainer_of(arguments, callbacks)
    trainer.train()
    return trainer


if __name__ == "__main__":
    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    parsed, rest = parser.parse_args_into_dataclasses(sys.argv[1:], return_remaining_strings=True)
    if "--callback=True" in rest:
        import tuner.hf

        parsed.weight_decay = 1e-3  # a search whose trials agree to the last digit has no result
        train(parsed, [tuner.hf.ReportCallback()])
    else:
        train(parsed)
