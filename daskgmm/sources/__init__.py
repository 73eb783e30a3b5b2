"""Files and in-memory objects as partitions that read to blocks."""
