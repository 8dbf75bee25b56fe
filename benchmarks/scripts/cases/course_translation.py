"""In the style of the translation chapter of Hugging Face's course.

A seeded split, no evaluation during training but one before and one after, BLEU, a save each epoch, and a push.
"""

import numpy as np
import sacrebleu
import torch
from datasets import load_dataset
from huggingface_hub import is_offline_mode
from huggingface_hub.errors import OfflineModeIsEnabled
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

checkpoint = "models/t5"
max_length = 8
tokenizer = AutoTokenizer.from_pretrained(checkpoint)
model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint)

pairs = load_dataset("data/translations")["train"].train_test_split(train_size=0.9, seed=20)
pairs["validation"] = pairs.pop("test")


def encode(batch):
    english = [pair["en"] for pair in batch["translation"]]
    french = [pair["fr"] for pair in batch["translation"]]
    return tokenizer(english, text_target=french, max_length=max_length, truncation=True)


def decode(ids):
    return tokenizer.batch_decode(np.where(ids == -100, tokenizer.pad_token_id, ids), skip_special_tokens=True)


def bleu(output):
    guesses, labels = output
    return {"bleu": sacrebleu.corpus_bleu(decode(guesses), [decode(labels)]).score}


encoded = pairs.map(encode, batched=True, remove_columns=["translation"])
args = Seq2SeqTrainingArguments(
    "numbers-en-to-fr",
    eval_strategy="no",
    save_strategy="epoch",
    learning_rate=8e-3,
    per_device_train_batch_size=16,
    per_device_eval_batch_size=64,
    weight_decay=0.01,
    save_total_limit=3,
    num_train_epochs=3,
    predict_with_generate=True,
    fp16=torch.cuda.is_available(),
    push_to_hub=not is_offline_mode(),
)
trainer = Seq2SeqTrainer(
    model,
    args,
    train_dataset=encoded["train"],
    eval_dataset=encoded["validation"],
    data_collator=DataCollatorForSeq2Seq(tokenizer, model=model),
    processing_class=tokenizer,
    compute_metrics=bleu,
)
print(trainer.evaluate(max_length=max_length))
trainer.train()
print(trainer.evaluate(max_length=max_length))

try:
    trainer.push_to_hub(tags="translation", commit_message="Trained")
except OfflineModeIsEnabled:
    print("Offline, so not pushed.")
