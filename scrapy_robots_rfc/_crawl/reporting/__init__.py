"""Telling the user what happened. Each part listens to events, and none changes the crawl."""
