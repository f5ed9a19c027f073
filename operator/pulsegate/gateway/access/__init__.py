"""Who asks, and what vouches for them."""
