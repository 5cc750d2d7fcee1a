"""A folder of results: each result's files, what people have changed in it, and the store that owns them all."""
