"""Run trials, and decide nothing: the driver, its workers and the messages between them."""
