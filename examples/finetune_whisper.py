"""Fine-tune Whisper on the clips of data/train.jsonl, in the manner of Hugging Face's blog post."""

import jiwer
import soundfile
import torch
from datasets import load_dataset
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperForConditionalGeneration, WhisperProcessor

processor = WhisperProcessor.from_pretrained("openai/whisper-tiny", language="italian", task="transcribe")
model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
model.generation_config.language = "italian"
model.generation_config.task = "transcribe"


def prepare(clip):
    samples, rate = soundfile.read(f"data/{clip['audio_filepath']}")
    features = processor.feature_extractor(samples, sampling_rate=rate).input_features[0]
    return {"input_features": features, "labels": processor.tokenizer(clip["text"]).input_ids}


def collate(clips):
    text = processor.tokenizer.pad([{"input_ids": clip["labels"]} for clip in clips], return_tensors="pt")
    labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)
    features = torch.stack([clip["input_features"] for clip in clips])
    return {"input_features": features, "labels": labels[:, 1:]}  # the model puts the first token back


def compute_metrics(output):
    output.label_ids[output.label_ids == -100] = processor.tokenizer.pad_token_id
    heard = processor.batch_decode(output.predictions, skip_special_tokens=True)
    said = processor.batch_decode(output.label_ids, skip_special_tokens=True)
    return {"wer": 100 * jiwer.wer(said, heard)}


clips = load_dataset("json", data_files={"train": "data/train.jsonl", "dev": "data/dev.jsonl"})
clips = clips.map(prepare, remove_columns=clips.column_names["train"]).with_format("torch")

training_args = Seq2SeqTrainingArguments(
    output_dir="whisper-griko",
    per_device_train_batch_size=4,
    learning_rate=1e-5,
    warmup_steps=14,
    max_steps=140,
    bf16=True,
    use_cpu=not torch.cuda.is_available(),
    eval_strategy="steps",
    eval_steps=35,
    save_steps=35,
    logging_steps=10,
    predict_with_generate=True,
    generation_max_length=48,
    load_best_model_at_end=True,
    metric_for_best_model="wer",
    greater_is_better=False,
)
trainer = Seq2SeqTrainer(
    model=model,
    args=training_args,
    train_dataset=clips["train"],
    eval_dataset=clips["dev"],
    data_collator=collate,
    compute_metrics=compute_metrics,
    processing_class=processor.feature_extractor,
)
processor.save_pretrained(training_args.output_dir)
trainer.train()
trainer.save_model()
