"""`scrapy robots`. command.py has the options, and each subcommand has a module or a folder.

The other modules are shared. A subcommand reads its arguments with inputs.py, learns the user's
settings from project.py, fetches with crawl.py, and prints with terminal.py.
"""
