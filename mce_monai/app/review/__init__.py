"""`mce-monai review`: a local web app in which a reader checks, corrects and signs the results of a folder."""
