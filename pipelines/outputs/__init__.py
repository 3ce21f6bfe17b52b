"""The output formats. `study_files` makes those of one study, and `publish` those of a whole folder."""
