"""The `cbir` command. It parses, calls `Collection` and prints; heavy imports wait for a command."""
