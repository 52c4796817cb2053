"""Running a study: each model looks at the image, and each map becomes a cell."""
