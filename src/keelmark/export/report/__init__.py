"""A report for people who will never run keelmark (docs/reports.md).

`compose` words it once, as the blocks of `blocks`. `html` and `pdf` only lay those out.
"""
