"""This package runs trials, and decides nothing. It holds the driver, its workers and the messages between them."""
