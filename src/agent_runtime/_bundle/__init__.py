"""Reading a bundle's folder into checked, typed structures."""
