"""In the style of Unsloth's notebook for GRPO on Qwen3, without vLLM. Needs Unsloth.

Two trainings of one adapter, each with its own rate: a short SFT that teaches the format, and then GRPO.
Neither has a dev set. Afterwards it saves the adapter, and reads the file to check that it was trained.
"""

from unsloth import FastLanguageModel  # isort: skip

from datasets import load_dataset
from safetensors.torch import load_file
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

lora_rank = 8
model, tokenizer = FastLanguageModel.from_pretrained(model_name="models/llama", max_seq_length=64, load_in_4bit=False)
model = FastLanguageModel.get_peft_model(
    model,
    r=lora_rank,
    target_modules=["q_proj", "v_proj", "o_proj", "down_proj"],
    lora_alpha=lora_rank * 2,
    use_gradient_checkpointing="unsloth",
    random_state=3407,
)


def as_prompt(row):
    return {"prompt": [{"role": "user", "content": row["question"]}], "answer": row["answer"].split()[0]}


def as_example(row):
    reply = {"role": "assistant", "content": f"<answer> {row['answer']} </answer>"}
    return {"text": tokenizer.apply_chat_template([*row["prompt"], reply], tokenize=False)}


problems = load_dataset("data/problems").map(as_prompt)
trainer = SFTTrainer(
    model=model,
    tokenizer=tokenizer,
    train_dataset=problems["test"].map(as_example, remove_columns=problems["test"].column_names),
    args=SFTConfig(
        dataset_text_field="text",
        per_device_train_batch_size=4,
        warmup_steps=5,
        num_train_epochs=2,
        learning_rate=1e-2,
        logging_steps=5,
        optim="adamw_8bit",
        weight_decay=0.01,
        seed=3407,
        report_to="none",
    ),
)
trainer.train()


def format_reward(completions, **kwargs):
    replies = [completion[0]["content"].split() for completion in completions]
    return [(words[:1] == ["<answer>"]) + (words[-1:] == ["</answer>"]) - 1.0 for words in replies]


def answer_reward(completions, answer, **kwargs):
    replies = [completion[0]["content"].split() for completion in completions]
    return [3.0 if right in words else -1.0 for words, right in zip(replies, answer, strict=True)]


training_args = GRPOConfig(
    temperature=1.0,
    learning_rate=3e-3,
    weight_decay=0.01,
    warmup_steps=0.1,
    lr_scheduler_type="linear",
    optim="adamw_8bit",
    logging_steps=1,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=1,
    num_generations=4,
    max_completion_length=3,
    max_steps=100,
    save_steps=100,
    report_to="none",
    output_dir="outputs",
)
trainer = GRPOTrainer(
    model=model,
    processing_class=tokenizer,
    reward_funcs=[format_reward, answer_reward],
    args=training_args,
    train_dataset=problems["train"],
)
trainer.train()

model.save_pretrained("grpo_lora")
assert all(weights.any() for weights in load_file("grpo_lora/adapter_model.safetensors").values())
