"""Explain how one model became another by the cheapest lists of edits.

`outline` turns a wiring into sequences of layers and blocks, `prices` says what each edit costs, and `search` finds
every pairing of layers that occurs in an explanation within a margin of the cheapest.
"""
