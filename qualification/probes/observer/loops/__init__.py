"""One module for each framework whose loop qualify knows. Each describes the loop, and varies it in a derived run.

A description has the fields of `Loop`, in observation/records.py.
"""
