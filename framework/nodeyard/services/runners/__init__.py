"""Runner pools: making the calls that the engine asks for, and showing the pools."""
