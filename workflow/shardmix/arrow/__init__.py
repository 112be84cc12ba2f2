"""Arrow types and arrays, as every stage sees them."""
