"""Readers, writers and datalists."""
