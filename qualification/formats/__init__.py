"""Readers that judge nothing and run nothing that they read."""
