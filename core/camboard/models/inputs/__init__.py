"""From a photo to a model's input, by camboard's own preprocessing, by the user's, or as a tensor that is ready."""
