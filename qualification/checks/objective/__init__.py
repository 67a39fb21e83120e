"""What an RL run really optimises, from runs in which its weights are held still and one thing at a time is changed.

`plan` asks for the runs, `sheets` pairs their rows, and `reading` gathers what the experiments showed for the checks.
"""
