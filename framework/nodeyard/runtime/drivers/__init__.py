"""Creating drivers from the config, and running the engine's calls on them."""
