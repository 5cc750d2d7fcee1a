"""Following the wall's muscle through a beat: arrays in, arrays out."""
