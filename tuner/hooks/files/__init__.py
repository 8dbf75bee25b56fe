"""Keep a Python program's trial off the user's files, and list those that it reads.

`overlay` is the trial's view of the disk, and `paths` says where an operation goes in it. `functions` and `natives`
send Python's own file functions and those of libraries that way.
"""
