"""Routes for any model: weighted draws, and ways to renew them when the weights wear out."""
