"""The user's labels: label files, edits and exports."""
