"""Find and measure the lesions that a report or an annotation names."""
