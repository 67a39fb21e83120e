"""Shared libraries: ELF, the rules of glibc's loader, and CUDA fatbins. Nothing here loads a library."""
