"""Tools that made the model-labelled outlines in `labelling/outlines`. They are not part of the wheel."""
