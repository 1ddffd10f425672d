"""What a process holds of the rows, and what it does with them."""
