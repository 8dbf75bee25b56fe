"""Fine-tunes Whisper and CTC models for speech recognition."""
