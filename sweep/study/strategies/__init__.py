"""What each command observes next: pure functions of a journal."""
