"""Copies and turns shared through Redis. Imported only when a Redis URL is set."""
