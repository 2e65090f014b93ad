"""One cell's stages in order, its champion and the export."""
