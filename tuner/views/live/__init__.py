"""The live page. Like any other command, it reads the run folder and leaves requests there."""
