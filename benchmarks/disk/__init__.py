"""The disk that a full fine-tuning's search takes, at its end and at its peak, in sizes of the model."""
