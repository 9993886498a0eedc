"""State that processes share: copies of robots.txt, turns and pauses."""
