"""Is this commit, in this environment, fit to train? The public interface is what the manual names."""

__version__ = "0.1.0"
__all__ = ["__version__"]
