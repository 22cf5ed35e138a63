"""Gets a public data set's files from its hosts, or from a folder where they already lie."""
