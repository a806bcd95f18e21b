"""YAML files with their line numbers, and schema errors as findings."""
