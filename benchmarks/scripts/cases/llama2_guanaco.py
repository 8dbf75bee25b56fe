"""In the style of Maxime Labonne's notebook that fine-tunes Llama 2 on Guanaco, without its quantization.

Named constants at the top, plain TrainingArguments handed to SFTTrainer, one epoch at a constant rate, no dev set,
and TensorBoard. Afterwards it reads its saved adapter back and merges it.
"""

from datasets import load_dataset
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments
from trl import SFTTrainer

model_name = "models/llama"
dataset_name = "data/texts"
new_model = "llama-counting"

# LoRA
lora_r = 16
lora_alpha = 16
lora_dropout = 0.1

# Training
output_dir = "./results"
num_train_epochs = 1
per_device_train_batch_size = 4
gradient_accumulation_steps = 1
max_grad_norm = 0.3
learning_rate = 4e-3  # AdamW's first rate
weight_decay = 0.001
optim = "adamw_torch"
lr_scheduler_type = "constant"
max_steps = -1  # if positive, it replaces the epochs
warmup_ratio = 0.03
save_steps = 25
logging_steps = 25

model = AutoModelForCausalLM.from_pretrained(model_name)
model.config.use_cache = False
tokenizer = AutoTokenizer.from_pretrained(model_name)
tokenizer.pad_token = tokenizer.eos_token

training_arguments = TrainingArguments(
    output_dir=output_dir,
    num_train_epochs=num_train_epochs,
    per_device_train_batch_size=per_device_train_batch_size,
    gradient_accumulation_steps=gradient_accumulation_steps,
    optim=optim,
    save_steps=save_steps,
    logging_steps=logging_steps,
    learning_rate=learning_rate,
    weight_decay=weight_decay,
    fp16=False,
    bf16=False,
    max_grad_norm=max_grad_norm,
    max_steps=max_steps,
    warmup_steps=warmup_ratio,
    train_sampling_strategy="group_by_length",
    lr_scheduler_type=lr_scheduler_type,
    report_to="tensorboard",
)
trainer = SFTTrainer(
    model=model,
    train_dataset=load_dataset(dataset_name, split="train"),
    peft_config=LoraConfig(r=lora_r, lora_alpha=lora_alpha, lora_dropout=lora_dropout, task_type="CAUSAL_LM"),
    processing_class=tokenizer,
    args=training_arguments,
)
trainer.train()
trainer.model.save_pretrained(new_model)

del model, trainer
merged = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(model_name), new_model).merge_and_unload()
prompt = tokenizer("Question: the film count from two Answer:", return_tensors="pt")
print(tokenizer.decode(merged.generate(**prompt, max_new_tokens=4)[0]))
