"""What a site asks beyond Allow and Disallow: the pure readers of each source, and the one rule."""
