"""The run in which a supervised loop is held to first principles.

Its gradients say what each score is trained towards and how much it counts, and a few more backward passes say what
it depends on. Nothing is compiled in it, so that every layer can be seen.
"""
