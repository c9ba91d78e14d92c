"""Routes for any model: weighted draws, and ways to renew them when few stay effective."""
