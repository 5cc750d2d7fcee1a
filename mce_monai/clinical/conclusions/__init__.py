"""What a subject's clips say together, in numbers and in words."""
