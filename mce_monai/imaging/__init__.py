"""Plain picture operations. Pictures are indexed [y, x]; points are (x, y), with pixel centres on integers."""
