"""Training: examples drawn from records, the optimizer, and the MONAI engine."""
