"""Bitstream files, the store that holds them, and loading them onto cards.

docs/programming.md is the guide.
"""
