"""What each task does, apart from the build."""
