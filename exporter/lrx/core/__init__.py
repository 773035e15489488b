"""What every layer shares: errors, safe writes, progress, the preprocessing record."""
