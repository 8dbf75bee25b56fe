"""In the style of reward_modeling.py among the examples of TRL.

Flags written with `=`, a config that it changes after parsing, an unseeded new head, W&B, and evaluation as often as
it logs.
"""

from datasets import load_dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, HfArgumentParser
from trl import ModelConfig, RewardConfig, RewardTrainer, get_peft_config


def as_pair(row):
    return {
        "chosen": "{question} Answer: {better} ".format(**row),
        "rejected": "{question} Answer: {worse} ".format(**row),
    }


if __name__ == "__main__":
    config, model_config = HfArgumentParser((RewardConfig, ModelConfig)).parse_args_into_dataclasses()
    config.gradient_checkpointing_kwargs = {"use_reentrant": False}

    pairs = load_dataset("data/preferences").map(as_pair, remove_columns=["question", "better", "worse"])
    trainer = RewardTrainer(
        model=AutoModelForSequenceClassification.from_pretrained(model_config.model_name_or_path, num_labels=1),
        processing_class=AutoTokenizer.from_pretrained(model_config.model_name_or_path),
        args=config,
        train_dataset=pairs["train"],
        eval_dataset=pairs["test"],
        peft_config=get_peft_config(model_config),
    )
    trainer.train()
    trainer.save_model(config.output_dir)
