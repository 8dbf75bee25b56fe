"""In the style of Unsloth's notebook for Llama 3.1 on Alpaca. Needs Unsloth, which trains on a CPU where it has no GPU.

The config is made inside the trainer's call, which has TRL's older keywords. A number of steps, a seed, an 8-bit
optimizer, and no dev set. Afterwards it reads the result of `train`, generates, and saves the adapter.
"""

from unsloth import FastLanguageModel  # isort: skip

from datasets import load_dataset
from trl import SFTConfig, SFTTrainer

max_seq_length = 64
model, tokenizer = FastLanguageModel.from_pretrained(
    model_name="models/llama", max_seq_length=max_seq_length, dtype=None, load_in_4bit=False
)
model = FastLanguageModel.get_peft_model(
    model,
    r=16,
    target_modules=["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
    lora_alpha=16,
    lora_dropout=0,
    bias="none",
    use_gradient_checkpointing="unsloth",
    random_state=3407,
)

template = "Question: {instruction} {input} Answer: {output} "
dataset = load_dataset("data/instructions", split="train")
dataset = dataset.map(lambda row: {"text": template.format(**row) + tokenizer.eos_token})

trainer = SFTTrainer(
    model=model,
    tokenizer=tokenizer,
    train_dataset=dataset,
    dataset_text_field="text",
    max_seq_length=max_seq_length,
    packing=False,
    args=SFTConfig(
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        warmup_steps=5,
        # num_train_epochs=1,
        max_steps=100,
        learning_rate=2e-3,
        logging_steps=1,
        optim="adamw_8bit",
        weight_decay=0.001,
        lr_scheduler_type="linear",
        seed=3407,
        output_dir="outputs",
        report_to="none",
    ),
)
stats = trainer.train()
print(f"Trained for {stats.metrics['train_runtime']} seconds.")

FastLanguageModel.for_inference(model)
prompt = tokenizer(template.format(instruction="the film count from", input="two", output=""), return_tensors="pt")
print(tokenizer.batch_decode(model.generate(**prompt.to(model.device), max_new_tokens=4)))
model.save_pretrained("lora_model")
tokenizer.save_pretrained("lora_model")
