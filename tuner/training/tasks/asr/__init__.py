"""Speech recognition: Whisper and CTC models."""
