"""Forecasts what more samples would gain and cost."""
