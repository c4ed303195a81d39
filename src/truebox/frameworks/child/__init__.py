"""What runs under the user's own interpreter: Python 3.8 or later, with NumPy and the framework, and no truebox."""
