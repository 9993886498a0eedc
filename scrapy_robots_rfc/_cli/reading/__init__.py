"""The one reader of the files that hold URLs, for `check --urls` and `recheck`.

A file gives its URLs, or an error that names the cause. It never gives a text that is more or less
than one URL, since a rule such as `Disallow: /*.pdf$` would then fail to match without a sign.

`UrlFile` tells a file's format and yields its records. `Sources` makes targets of those, names the
bad ones, and downloads the sitemaps that an index lists.
"""
