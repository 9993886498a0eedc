"""Time, sleeping and background work, alike under every reactor and under none."""
