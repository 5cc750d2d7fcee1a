"""Volumes: resampling, denoising, geodesic distance, extra classes, autocontext and surfaces. Axes are (x, y, z)."""
