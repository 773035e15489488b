"""Monte Carlo batch normalization: recording, draws and sampling."""
