"""What the page is sent to draw, as JSON data. None of it is HTML."""
