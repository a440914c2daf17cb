"""What a wallet holds, what that is worth, and what it cost.

It reads the caches but leaves nothing in them, since an entry's age would show what someone holds.
"""
