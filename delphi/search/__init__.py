"""Finding markets by words, address or link in the catalogue, and the figures shown for each.

A figure that is not known is null, never 0, and a search that could not see every market says so.
"""
