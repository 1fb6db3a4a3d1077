"""Running a workload through the real engine, on a virtual clock and with no provider."""
