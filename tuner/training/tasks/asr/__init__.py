"""Fine-tune Whisper and CTC models for speech recognition."""
