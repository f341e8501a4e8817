"""Log rows: deltas, pre-images and post-images."""
