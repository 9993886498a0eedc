"""Only a path that earlier releases wrote into settings. See _usage."""
