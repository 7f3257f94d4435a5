"""What a design can decide, worked out before it runs."""
