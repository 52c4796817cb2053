"""The Compare page's grid of heatmaps, and its examples."""
