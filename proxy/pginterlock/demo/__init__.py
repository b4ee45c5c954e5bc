"""A throwaway Postgres, a sample shop, and an agent that makes mistakes in it."""
