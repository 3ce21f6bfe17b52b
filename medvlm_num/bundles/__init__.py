"""The shipped MONAI bundles. They are read-only: runs write to the user's folder."""

from medvlm_num.bundles.shipped import bundle_path, check_output_dir, copy_bundle, running_bundle, shipped_bundles

__all__ = ["bundle_path", "check_output_dir", "copy_bundle", "running_bundle", "shipped_bundles"]
