"""The mathematics: mixtures, their sufficient statistics and the M-step."""
