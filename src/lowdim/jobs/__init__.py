"""Jobs: what people do with codes."""
