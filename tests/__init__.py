"""The tests are a package, so that folders such as `models` and `data` never pass for a recipe's own modules."""
