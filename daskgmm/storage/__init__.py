"""Model files, checkpoints, run folders and result writers."""
