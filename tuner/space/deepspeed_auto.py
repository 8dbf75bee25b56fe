"""The DeepSpeed keys that may be "auto", which the Hugging Face Trainer fills in from its own arguments."""

FILLED_BY_THE_TRAINER = {
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.eps": "adam_epsilon",
    "optimizer.params.weight_decay": "weight_decay",
    "scheduler.params.warmup_max_lr": "learning_rate",
    "scheduler.params.warmup_min_lr": "learning_rate",
    "scheduler.params.warmup_num_steps": "warmup_steps",
    "scheduler.params.total_num_steps": "max_steps",
    "gradient_clipping": "max_grad_norm",
    "gradient_accumulation_steps": "gradient_accumulation_steps",
    "train_batch_size": "per_device_train_batch_size",
    "train_micro_batch_size_per_gpu": "per_device_train_batch_size",
}


def why_not_auto(key: str) -> str:
    return (
        f'is "auto": the Hugging Face Trainer fills it in, and refuses a file that disagrees with it. '
        f"Leave it so, and search the Trainer's own {FILLED_BY_THE_TRAINER[key]}."
    )
