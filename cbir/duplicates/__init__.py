"""Groups of identical files, copies, variants, crops and bursts. Nothing here deletes anything."""
