"""Models that suggest labels for pictures, learnt from the labelled ones."""
