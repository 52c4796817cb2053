"""A model spec -> a Backbone. The only package that imports torch or Keras, and only when a model needs it."""
