"""From contours to what cardiologists read: areas, volumes, ejection fraction, and agreement with a reference."""
