"""Reading markets from the contracts, in as few requests as will do, and their arithmetic.

Only views are called. A market that cannot be read gets a fixed reason, and the others are
unharmed.
"""
