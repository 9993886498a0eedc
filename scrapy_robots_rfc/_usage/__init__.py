"""The crawl's side of purposes, `nofollow` and visiting hours. `_optouts` has the readers.

A crawl loads these modules only if one of these options is on.
"""
