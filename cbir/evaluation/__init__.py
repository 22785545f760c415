"""Measuring retrieval, tagging and speed on the user's own data."""
