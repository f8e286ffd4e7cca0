"""Models outside training: finding, running, scoring and exporting them."""
