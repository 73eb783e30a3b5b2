"""From a source to a fitted model: the survey, starts, EM, stopping and selection."""
