"""Turn whatever a trial prints, logs or reports into clean epochs, and check what it trained with."""
