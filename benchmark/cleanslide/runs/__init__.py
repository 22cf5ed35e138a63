"""Takes a study through all the stages: what to do is planned apart from doing it."""
