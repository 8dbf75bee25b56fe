"""Deliver, check and carry out the requests that reach a search from outside its driver."""
