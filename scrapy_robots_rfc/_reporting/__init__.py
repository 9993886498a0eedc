"""What a crawl tells its user: stats, log lines, the closing summary and the audit log.

Each part is a `Listener` (see _admission/trips.py), and _crawl/parts.py adds it to the crawl.
"""
