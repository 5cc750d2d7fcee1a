"""An exam's clips as rows: their stages, their chosen takes, and what people decide about them."""
