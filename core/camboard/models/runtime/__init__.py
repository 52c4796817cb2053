"""Running a model: capturing tensors, scoring many inputs, resuming from a layer, and interventions."""
