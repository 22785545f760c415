"""SIFT (Lowe, 2004) for keypoints and for a dense grid, on one channel or three.

Positions are (x, y) in pixels, with y pointing down; angles are in turns, from x towards y.
"""
