"""The one query path: candidates from every segment, fusion, geometry and feedback."""
