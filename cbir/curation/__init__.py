"""Jobs on a collection as a data set: auditing, sampling, splitting and exporting."""
