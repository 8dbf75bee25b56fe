"""`tuner export`: the best config in another trainer's terms."""
