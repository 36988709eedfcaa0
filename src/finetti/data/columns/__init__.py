"""Giving each column its type: numbers, times and ids."""
