"""From row images to the SQL that reverses them. No model is involved."""
