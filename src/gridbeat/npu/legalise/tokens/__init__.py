"""Finds the parts of a float network that work token by token, attention included, and makes wide segments of them.

Nothing here knows an exporter's spelling: every value is followed as the token and the channel of each of its elements.
"""
