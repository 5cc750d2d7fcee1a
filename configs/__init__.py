"""Overlays for the bundles. This file lets `importlib.resources` find them in an editable install."""
