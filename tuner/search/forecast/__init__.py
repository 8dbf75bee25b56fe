"""Forecasts where each unfinished trial will end. The `auto` sampler and the forecast pruner both rest on it."""
