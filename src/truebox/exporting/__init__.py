"""`export`: from a framework's model to a file that is proven against it."""
