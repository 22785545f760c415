"""From files to pixels: finding pictures, decoding them, and drawing contact sheets."""
