"""Turn model strings and YAML specs into checked settings."""
