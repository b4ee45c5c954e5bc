"""Text to facts. The only package that imports a SQL parser."""
