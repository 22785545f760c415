"""An index on disk: write-once files, and a manifest that is replaced atomically."""
