"""This package delivers, checks and carries out requests that reach a search from outside its driver."""
