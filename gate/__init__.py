"""The one way in for anything that costs or reveals: caller, role, budget, work, audit event.

`pipeline` is the path of a call, and `runtime` is what a profile keeps between calls. `budgets` has
every limit, `quota` charges them, and `access` says who reaches Hermes. Nothing is sent upstream
before it has been paid for, and every call ends in one audit event. This package knows no market.
"""
