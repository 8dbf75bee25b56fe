"""In the style of run_clm.py among the examples of transformers.

Every number is a flag of HfArgumentParser. Seeds itself, resumes from its output folder or refuses one that is in use,
evaluates only after training, and writes metrics files and a model card.
"""

import math
import os
import sys
from dataclasses import dataclass, field

from datasets import load_dataset
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    default_data_collator,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


@dataclass
class ModelArguments:
    model_name_or_path: str = field(metadata={"help": "The model to start from."})


@dataclass
class DataArguments:
    dataset_name: str = field(metadata={"help": "A data set with a text column."})
    block_size: int = field(default=1024, metadata={"help": "The tokens of a row."})


def next_token_accuracy(output):
    guesses, labels = output
    return {"accuracy": float((guesses[:, :-1] == labels[:, 1:]).mean())}


def main():
    parser = HfArgumentParser((ModelArguments, DataArguments, TrainingArguments))
    if len(sys.argv) == 2 and sys.argv[1].endswith(".json"):
        model_args, data_args, training_args = parser.parse_json_file(sys.argv[1])
    else:
        model_args, data_args, training_args = parser.parse_args_into_dataclasses()

    last_checkpoint = None
    if training_args.do_train and os.path.isdir(training_args.output_dir):
        last_checkpoint = get_last_checkpoint(training_args.output_dir)
        if last_checkpoint is None and os.listdir(training_args.output_dir):
            raise ValueError(f"{training_args.output_dir} is not empty, and has no checkpoint to resume from.")
    set_seed(training_args.seed)

    tokenizer = AutoTokenizer.from_pretrained(model_args.model_name_or_path)
    model = AutoModelForCausalLM.from_pretrained(model_args.model_name_or_path)

    def into_blocks(batch):
        size = data_args.block_size
        ids = [token for row in tokenizer(batch["text"]).input_ids for token in row]
        blocks = [ids[start : start + size] for start in range(0, len(ids) - size + 1, size)]
        return {"input_ids": blocks, "labels": blocks}

    with training_args.main_process_first(desc="blocks"):
        blocks = load_dataset(data_args.dataset_name).map(into_blocks, batched=True, remove_columns=["text"])

    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=blocks["train"] if training_args.do_train else None,
        eval_dataset=blocks["validation"] if training_args.do_eval else None,
        processing_class=tokenizer,
        data_collator=default_data_collator,
        compute_metrics=next_token_accuracy if training_args.do_eval else None,
        preprocess_logits_for_metrics=(lambda logits, _: logits.argmax(-1)) if training_args.do_eval else None,
    )
    if training_args.do_train:
        result = trainer.train(resume_from_checkpoint=training_args.resume_from_checkpoint or last_checkpoint)
        trainer.save_model()
        trainer.log_metrics("train", result.metrics)
        trainer.save_metrics("train", result.metrics)
        trainer.save_state()
    if training_args.do_eval:
        metrics = trainer.evaluate()
        metrics["perplexity"] = math.exp(metrics["eval_loss"])
        trainer.log_metrics("eval", metrics)
        trainer.save_metrics("eval", metrics)

    if training_args.push_to_hub:
        trainer.push_to_hub(tasks="text-generation")
    else:
        trainer.create_model_card(tasks="text-generation")


if __name__ == "__main__":
    main()
