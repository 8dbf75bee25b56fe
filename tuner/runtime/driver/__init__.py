"""The driver is the process of `tuner run`. It starts or joins Ray, and has Ray Tune carry out a search's decisions."""
