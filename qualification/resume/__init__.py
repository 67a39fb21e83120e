"""The resume check: does a run that was saved and resumed end exactly where an unbroken one does?

The `resume` stage runs it here, and the `campaign` stage on a cluster. The trainer is a black box.
"""
