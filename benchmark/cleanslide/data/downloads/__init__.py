"""Gets a public data set's files from its hosts, or from a folder that already holds them."""
