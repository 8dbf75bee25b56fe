"""Forecast where each unfinished trial will end, for the `auto` sampler and the forecast pruner."""
