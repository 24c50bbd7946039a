"""What any result needs to show itself: a page of text, JSON and a progress bar."""
