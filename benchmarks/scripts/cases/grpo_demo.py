"""In the style of Will Brown's gist grpo_demo.py.

Keywords, several reward functions of which one prints, one epoch, no dev set, W&B, and nothing after training.
A prompt's 16 generations are more than one batch holds.
"""

import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

NUMBERS = {"one", "two", "three", "four", "five", "six"}


def as_prompt(row):
    return {"prompt": [{"role": "system", "content": "count"}, {"role": "user", "content": row["question"]}]}


def words_of(completions):
    return [completion[0]["content"].split() for completion in completions]


def correctness_reward(prompts, completions, answer, **kwargs):
    said = words_of(completions)
    print(f"Question: {prompts[0][-1]['content']}\nAnswer: {answer[0]}\nResponse: {said[0]}")
    return [2.0 * (words[:1] == right.split()[:1]) for words, right in zip(said, answer, strict=True)]


def number_reward(completions, **kwargs):
    return [0.25 * sum(word in NUMBERS for word in words) for words in words_of(completions)]


def format_reward(completions, **kwargs):
    return [0.5 * ("</answer>" in words) for words in words_of(completions)]


model_name = "models/llama"
if "llama" in model_name:
    output_dir = "outputs/llama-grpo"
    run_name = "llama-grpo-counting"
else:
    output_dir = "outputs/other-grpo"
    run_name = "other-grpo-counting"

training_args = GRPOConfig(
    output_dir=output_dir,
    run_name=run_name,
    learning_rate=5e-3,
    adam_beta1=0.9,
    adam_beta2=0.99,
    weight_decay=0.1,
    warmup_steps=0.1,
    lr_scheduler_type="cosine",
    logging_steps=1,
    bf16=torch.cuda.is_available(),
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    num_generations=16,
    max_completion_length=3,
    num_train_epochs=1,
    save_steps=50,
    max_grad_norm=0.1,
    report_to="wandb",
    log_on_each_node=False,
)
trainer = GRPOTrainer(
    model=AutoModelForCausalLM.from_pretrained(model_name),
    processing_class=AutoTokenizer.from_pretrained(model_name),
    reward_funcs=[format_reward, number_reward, correctness_reward],
    args=training_args,
    train_dataset=load_dataset("data/problems", split="train[:100]").map(as_prompt),
)
trainer.train()
