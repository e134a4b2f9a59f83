"""The HTML report: one file that opens offline, and holds no record of the data.

Users' text reaches the page only through the template, which escapes it. The charts hold none.
"""
