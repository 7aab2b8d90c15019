"""One importer for each source format, and what makes their graphs static and plain."""
