"""The signs of how far a picture and its contours can be trusted. `checks` turns them into a status."""
