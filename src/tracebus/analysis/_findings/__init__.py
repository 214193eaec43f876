"""What went wrong in a run, and where its time and money went."""
