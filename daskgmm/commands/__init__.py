"""Thin commands: parse flags, call the library, print."""
