"""Runs a command so that it changes no file of the user's, and reaches no host or process that is not its own.

`start` forks. The child confines itself and becomes the command. The parent stays outside as its supervisor: the kernel
stops each system call that could change a file, open a connection or send a signal, and asks the supervisor first.
Where namespaces are to be had, the command also gets private layers over the disk and a network of its own.

This guards against a program's ordinary habits. It is no defence against one that is written to break out.
"""
