"""Lesions: outlining one whole from a point, and finding the one that a sentence describes."""
