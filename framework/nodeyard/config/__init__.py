"""From a YAML file to typed settings and loaded drivers."""
