"""The only code that imports PyTorch or Keras. `base.Backend` is what each of them implements."""
