"""Reads the files that people write, however they were saved, and says where one is wrong."""
