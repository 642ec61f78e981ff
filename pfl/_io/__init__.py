"""Reading what people save, and writing so that nothing is lost."""
