"""The file source: listing, decompression and offsets."""
