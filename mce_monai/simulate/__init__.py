"""Simulated echo with known truth. Whatever is trained or measured on it must be called simulated."""
