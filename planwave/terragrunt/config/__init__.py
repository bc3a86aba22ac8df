"""What a unit's configuration says, as far as that takes no process."""
