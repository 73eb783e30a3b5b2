"""EM, from a start to a fixed point of all the rows. Begin with loop.py."""
