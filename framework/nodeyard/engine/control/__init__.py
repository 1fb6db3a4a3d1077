"""The control loop: batches, driver calls, recovery, config reloads and admin commands."""
