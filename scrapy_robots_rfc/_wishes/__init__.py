"""Obeying what a site asks beyond Allow and Disallow: purposes, nofollow and visiting hours.

A crawl loads this package only if one of those is switched on.
"""
