"""The checks of training. Each declares its rules and the runs that it asks for, and judges their histories."""
