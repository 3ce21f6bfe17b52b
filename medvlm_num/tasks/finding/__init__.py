"""What the finder is shown, and how it learns."""
