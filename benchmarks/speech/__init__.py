"""Benchmarks that fine-tune Whisper."""
