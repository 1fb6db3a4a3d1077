"""Running commands and jobs on nodes, and relaying their input and output."""
