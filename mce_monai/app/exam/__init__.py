"""`mce-monai exam`: from the files that a scanner exported to a study."""
