"""The service's config: its YAML file and its settings."""
