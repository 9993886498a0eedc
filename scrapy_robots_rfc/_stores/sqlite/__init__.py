"""The store for processes on one machine: the state file, an SQLite database."""
