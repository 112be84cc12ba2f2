"""Finding the source files, reading their footers and settling one schema."""
