"""Saving and loading. No file is ever read as code."""
