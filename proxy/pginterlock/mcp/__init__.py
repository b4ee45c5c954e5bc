"""Database tools for an agent, over the Model Context Protocol."""
