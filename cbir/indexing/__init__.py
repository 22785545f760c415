"""Keeping an index in step with the files: scan, reconcile, extract, fit, merge."""
