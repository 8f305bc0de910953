"""The sources of labels: whether an object is there, whether it will be invented, and a user's table."""
