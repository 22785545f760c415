"""`python -m cbir` is the `cbir` command."""

from cbir.cli.app import main

main()
