"""Running a bundle's config, and knowing how it was started. The configs name the application's parts themselves."""
