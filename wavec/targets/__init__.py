"""What each target offers, as data."""
