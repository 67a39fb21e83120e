"""The errors that stop a command before it can say anything."""


class PlanError(Exception):
    """The plan or the command line asks for something that cannot be done."""


class InputError(Exception):
    """A file cannot be read as what it claims to be."""
