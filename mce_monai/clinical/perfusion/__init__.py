"""How blood refills the wall after a flash, from a clip's pixels to each segment's flow."""
