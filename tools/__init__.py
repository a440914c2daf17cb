"""The tools, one to a file, with their `catalog` and the `Delphi` class that calls them.

A tool is declared once. Its schemas, its reference page and doctor's audit derive from that, and it
can reach only what its grant lists.
"""
