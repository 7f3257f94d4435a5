"""Reading a plan's YAML into a `Plan`, with messages that point at the line of each mistake."""
