"""One random-forest engine for any number of classes in 2D or 3D.

Every test, of whatever kind, is `stack[p + a] - stack[p + b] > t` on a stack of padded 8-bit maps.
"""
