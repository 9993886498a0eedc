"""Whose fault a failure is, how fast to go, and how long to wait. Start reading at blame.py.

Nothing here does I/O, and the time is an argument.
"""
