"""Other trainers' formats: `export/` writes them and `inspect/` reads their logs. Here is what their keys mean."""
