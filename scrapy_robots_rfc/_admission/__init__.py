"""A page's request on its way through the downloader. Start reading at admission.py."""
