"""The conformance kit: the driver contract, as cases that can be run against any provider."""
