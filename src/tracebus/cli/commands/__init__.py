"""One module for each subcommand. All are imported at start, so each imports little."""
