"""A SQLite cache of a folder's runs, steps and labels. The folders are the truth."""
