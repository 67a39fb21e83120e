"""Is this commit, in this environment, fit to train? The `qualify` command and its JSON are the public interface."""

__version__ = "0.1.0"
__all__ = ["__version__"]
