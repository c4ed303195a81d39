"""Images and video: finding, reading and drawing on them."""
