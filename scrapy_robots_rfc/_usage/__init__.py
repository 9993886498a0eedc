"""What a site asks beyond Allow and Disallow: purposes, page directives and visiting hours."""
