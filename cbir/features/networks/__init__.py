"""Fetching, converting and running the networks behind the neural features."""
