"""Space files: reading, checking and editing them."""
