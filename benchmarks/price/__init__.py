"""What a gain costs: tables of pilots and whole runs over the rate, and their replay."""
