"""What happened in a search: typed events, the trials that they add up to, and the folder that holds them."""
