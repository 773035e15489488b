"""Running models over data and scoring what comes out."""
