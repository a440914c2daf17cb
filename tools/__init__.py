"""The tools, one to a file, and the pipeline that every call goes through. Internal.

May import `policy` and `sandbox`.
"""
