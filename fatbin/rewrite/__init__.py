"""Making new files from the device code in old ones. No input is ever changed."""
