"""The process of `tuner run`: it starts or joins Ray, and has Ray Tune carry out the decisions of a search."""
