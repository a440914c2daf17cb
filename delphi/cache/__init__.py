"""Public facts, read once for everyone: markets, their odds, and the last day's trades.

Only a call ever reads, so nothing is fetched while nobody asks. What is kept is sanitized and
bounded, says how old it is, and holds nothing about a wallet. A failure is never passed on to
another caller.
"""
