"""`Collection`: the one facade over an index of pictures, with a module for each kind of job.

Jobs other than searching are imported where they are used, so that a search starts sooner.
"""

from cbir.collection.facade import Collection

__all__ = ["Collection"]
