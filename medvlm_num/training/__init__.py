"""Training for any task: the MONAI engine, the optimizer, the stages, and the bundle that results."""
