"""Tools that know nothing of heatmaps: arrays, files, the cache, child processes, progress and text."""
