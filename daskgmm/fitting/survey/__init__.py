"""The first pass: cleaning, the sample, column moments and the floor on variance."""
