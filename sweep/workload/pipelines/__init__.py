"""Workloads: models, and the function that calls them on a sample.

`generation.py`, `ctc.py` and `stream.py` are the built-in pipelines. They have the form of a
user's own, and import only numpy: a worker runs them in any runtime, and champions ship them.
"""
