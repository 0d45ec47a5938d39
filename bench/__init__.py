"""Runs afterimage and its peers on the same generated input and cores, checks that they agree, and compares times.

`ingest.py` and `history.py` are the two kinds of benchmark. Each peer has a module of its own.
"""
