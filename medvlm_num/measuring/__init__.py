"""Measuring: from a point or a question to a finding."""
