"""Devices and distribution strategies: what a run computes on."""
