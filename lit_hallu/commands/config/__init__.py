"""From a recipe and `key=value` arguments to objects."""
