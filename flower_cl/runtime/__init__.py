"""The engines: one Strategy and one ClientApp run on each of them."""
