"""In the style of the text classification guide in the docs of transformers.

Keywords, an unseeded new head, two epochs with accuracy after each, the best model by loss, a push, and a pipeline.
"""

from datasets import load_dataset
from huggingface_hub import is_offline_mode
from huggingface_hub.errors import OfflineModeIsEnabled
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
    pipeline,
)

tokenizer = AutoTokenizer.from_pretrained("models/bert")
reviews = load_dataset("data/reviews").map(lambda batch: tokenizer(batch["text"], truncation=True), batched=True)
model = AutoModelForSequenceClassification.from_pretrained(
    "models/bert", num_labels=2, id2label={0: "NEGATIVE", 1: "POSITIVE"}, label2id={"NEGATIVE": 0, "POSITIVE": 1}
)


def accuracy(output):
    logits, labels = output
    return {"accuracy": float((logits.argmax(axis=1) == labels).mean())}


training_args = TrainingArguments(
    output_dir="review-model",
    learning_rate=2e-3,
    per_device_train_batch_size=8,
    per_device_eval_batch_size=16,
    num_train_epochs=2,
    weight_decay=0.01,
    eval_strategy="epoch",
    save_strategy="epoch",
    load_best_model_at_end=True,
    push_to_hub=not is_offline_mode(),
)
trainer = Trainer(
    model=model,
    args=training_args,
    train_dataset=reviews["train"],
    eval_dataset=reviews["test"],
    processing_class=tokenizer,
    data_collator=DataCollatorWithPadding(tokenizer),
    compute_metrics=accuracy,
)
trainer.train()

try:
    trainer.push_to_hub()
except OfflineModeIsEnabled:
    print("Offline, so not pushed.")
print(pipeline("sentiment-analysis", model=model, tokenizer=tokenizer)("the film was very good and fun"))
