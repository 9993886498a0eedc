"""The crawl's side of purposes, `nofollow` and visiting hours. `_optouts` has the readers.

A crawl loads checks.py and middlewares.py only if one of these options is on. evidence.py tells a
spider what they found.
"""
