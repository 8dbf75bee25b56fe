"""Other trainers' formats, in and out."""
