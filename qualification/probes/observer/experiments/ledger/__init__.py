"""The runs that measure what an RL trainer optimises. checks/objective plans them and reads them.

In each of them the weights are held still and the draws are a function of the prompt. So two of them differ only by
what a `Trial` changes.
"""
