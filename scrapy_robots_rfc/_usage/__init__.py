"""What a site asks beyond Allow and Disallow: purposes, `nofollow` and visiting hours.

page.py, tdmrep.py, hours.py and opt_outs.py are pure readers. checks.py, responses.py and
middlewares.py apply them to a crawl, which loads those only if one of these options is on.
evidence.py tells a spider what they found.
"""
