"""The store for workers on several machines: one Redis server."""
