"""How the heart pumps: its beats, volumes, ejection fraction, mass and strain."""
