"""Bundles: writing, sealing, signing, publishing and reporting."""
