"""Write the best values into a Python script. Only this package imports libcst, which is slow to load."""
