"""The browser interface and its JSON API."""
