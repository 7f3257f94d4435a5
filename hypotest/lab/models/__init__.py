"""Networks: building them, loading their weights, and finding out what is inside them."""
