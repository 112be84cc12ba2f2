"""Pure integer arithmetic: which rows go where. Nothing here opens a file."""
