"""What a sandbox hides. `hiding` decides, from the credentials that the other files find."""
