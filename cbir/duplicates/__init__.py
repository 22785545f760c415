"""Groups of identical files, copies and crops. Nothing here deletes anything."""
