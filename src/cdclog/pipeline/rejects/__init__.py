"""What is done with stored rejects: listing, retrying, dismissing, redacting and erasing them."""
