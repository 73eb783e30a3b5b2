"""The E-step: a block and a mixture in, statistics or per-row results out."""
