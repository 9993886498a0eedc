"""Several real crawlers on the virtual clock, among sites and a state file that fail."""
