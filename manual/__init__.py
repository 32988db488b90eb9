"""Writes the pages of docs/reference/ from the source. ``make reference`` runs it."""
