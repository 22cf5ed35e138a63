"""How the artifact track is shown."""
