"""What each kind of traffic has shown."""
