"""Plain values that go into and come out of a model: images, labels, preprocessing, targets and captures."""
