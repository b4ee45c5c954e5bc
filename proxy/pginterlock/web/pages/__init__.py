"""The approver's pages. They work without JavaScript, and load nothing from elsewhere."""
