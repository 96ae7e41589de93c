"""The models that users can name: each one's features, recipe and presets."""
