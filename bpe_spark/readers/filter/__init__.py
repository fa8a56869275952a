"""From records' fields to documents: which records are kept, and how their text is made."""
