"""Workloads for scripts/bench. Each module registers its own with `harness.workload`."""
