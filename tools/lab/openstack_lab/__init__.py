"""The parts of `openstack-lab`. They use the standard library alone, to run on a bare machine."""
