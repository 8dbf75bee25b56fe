"""In the style of Hugging Face's blog post "Fine-Tune Whisper For Multilingual ASR".

Keywords at the top level, a length in steps, the test split as dev set, the best model by WER, TensorBoard, a push.
"""

from dataclasses import dataclass

import jiwer
import soundfile
import torch
from datasets import load_dataset
from huggingface_hub import is_offline_mode
from huggingface_hub.errors import OfflineModeIsEnabled
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperForConditionalGeneration, WhisperProcessor

processor = WhisperProcessor.from_pretrained("models/whisper", language="English", task="transcribe")
model = WhisperForConditionalGeneration.from_pretrained("models/whisper")
model.generation_config.language = "english"
model.generation_config.task = "transcribe"


def featurize(row):
    wave, rate = soundfile.read(row["path"])
    features = processor.feature_extractor(wave, sampling_rate=rate).input_features[0]
    return {"input_features": features, "labels": processor.tokenizer(row["sentence"]).input_ids}


speech = load_dataset("data/speech")
speech = speech.map(featurize, remove_columns=speech.column_names["train"])


@dataclass
class SpeechCollator:
    processor: WhisperProcessor

    def __call__(self, rows):
        features = torch.tensor([row["input_features"] for row in rows])
        text = self.processor.tokenizer.pad([{"input_ids": row["labels"]} for row in rows], return_tensors="pt")
        labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)
        return {"input_features": features, "labels": labels[:, 1:]}  # the model puts the first token back


def word_error_rate(output):
    output.label_ids[output.label_ids == -100] = processor.tokenizer.pad_token_id
    heard = processor.batch_decode(output.predictions, skip_special_tokens=True)
    said = processor.batch_decode(output.label_ids, skip_special_tokens=True)
    return {"wer": 100 * jiwer.wer(said, heard)}


training_args = Seq2SeqTrainingArguments(
    output_dir="./whisper-tunes",  # also the name of the repository
    per_device_train_batch_size=8,
    gradient_accumulation_steps=1,  # double it when you halve the batch
    learning_rate=4e-3,
    warmup_steps=15,
    max_steps=120,
    gradient_checkpointing=True,
    fp16=torch.cuda.is_available(),
    eval_strategy="steps",
    per_device_eval_batch_size=8,
    predict_with_generate=True,
    generation_max_length=12,
    save_steps=30,
    eval_steps=30,
    logging_steps=5,
    report_to=["tensorboard"],
    load_best_model_at_end=True,
    metric_for_best_model="wer",
    greater_is_better=False,
    push_to_hub=not is_offline_mode(),
)
trainer = Seq2SeqTrainer(
    args=training_args,
    model=model,
    train_dataset=speech["train"],
    eval_dataset=speech["test"],
    data_collator=SpeechCollator(processor),
    compute_metrics=word_error_rate,
    processing_class=processor.feature_extractor,
)
trainer.train()

card = {"language": "en", "model_name": "Whisper for tunes", "tasks": "automatic-speech-recognition"}
try:
    trainer.push_to_hub(**card)
except OfflineModeIsEnabled:
    print("Offline, so not pushed.")
