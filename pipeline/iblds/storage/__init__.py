"""Everything that is stored: versioned formats of plain values and named arrays."""
