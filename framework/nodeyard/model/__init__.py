"""The records that are stored, and the changes of state that they may go through."""
