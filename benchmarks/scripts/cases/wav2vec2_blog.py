"""In the style of Hugging Face's blog post "Fine-Tune Wav2Vec2 for English ASR".

Writes vocab.json from a set, whose order differs between runs. An unseeded new head, batches grouped by length,
many epochs with an evaluation every so many steps, a WER that picks no model, and a last pass over the test split.
"""

import json

import jiwer
import soundfile
import torch
from datasets import load_dataset
from transformers import (
    Trainer,
    TrainingArguments,
    Wav2Vec2CTCTokenizer,
    Wav2Vec2FeatureExtractor,
    Wav2Vec2ForCTC,
    Wav2Vec2Processor,
)

speech = load_dataset("data/speech")
letters = set(" ".join([*speech["train"]["sentence"], *speech["test"]["sentence"]]).replace(" ", "|"))
with open("vocab.json", "w") as file:
    json.dump({letter: index for index, letter in enumerate([*letters, "[UNK]", "[PAD]"])}, file)

tokenizer = Wav2Vec2CTCTokenizer("./vocab.json", unk_token="[UNK]", pad_token="[PAD]", word_delimiter_token="|")
extractor = Wav2Vec2FeatureExtractor(sampling_rate=16000, do_normalize=True, return_attention_mask=False)
processor = Wav2Vec2Processor(feature_extractor=extractor, tokenizer=tokenizer)


def featurize(row):
    wave, rate = soundfile.read(row["path"])
    values = extractor(wave, sampling_rate=rate).input_values[0]
    return {"input_values": values, "labels": tokenizer(row["sentence"]).input_ids}


prepared = speech.map(featurize, remove_columns=speech.column_names["train"]).with_format("numpy")


def collate(rows):
    batch = extractor.pad([{"input_values": row["input_values"]} for row in rows], return_tensors="pt")
    text = tokenizer.pad([{"input_ids": row["labels"]} for row in rows], return_tensors="pt")
    batch["labels"] = text.input_ids.masked_fill(text.attention_mask == 0, -100)
    return batch


def word_error_rate(output):
    output.label_ids[output.label_ids == -100] = tokenizer.pad_token_id
    heard = processor.batch_decode(output.predictions.argmax(-1))
    said = processor.batch_decode(output.label_ids, group_tokens=False)
    return {"wer": jiwer.wer(said, heard)}


model = Wav2Vec2ForCTC.from_pretrained(
    "models/wav2vec2", ctc_loss_reduction="mean", pad_token_id=tokenizer.pad_token_id, vocab_size=len(tokenizer)
)
model.freeze_feature_encoder()

training_args = TrainingArguments(
    output_dir="./wav2vec2-tunes",
    train_sampling_strategy="group_by_length",
    per_device_train_batch_size=8,
    eval_strategy="steps",
    num_train_epochs=8,
    fp16=torch.cuda.is_available(),
    save_steps=30,
    eval_steps=30,
    logging_steps=30,
    learning_rate=5e-3,
    weight_decay=0.005,
    warmup_steps=30,
    save_total_limit=2,
)
trainer = Trainer(
    model=model,
    data_collator=collate,
    args=training_args,
    compute_metrics=word_error_rate,
    train_dataset=prepared["train"],
    eval_dataset=prepared["test"],
    processing_class=extractor,
)
trainer.train()

model.eval()
transcripts = []
for row in prepared["test"]:
    with torch.no_grad():
        logits = model(torch.tensor(row["input_values"][None], device=model.device)).logits
    transcripts += processor.batch_decode(logits.argmax(-1))
print(f"Test WER: {jiwer.wer(list(speech['test']['sentence']), transcripts):.3f}")
