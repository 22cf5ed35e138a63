"""How the tumour track is shown."""
