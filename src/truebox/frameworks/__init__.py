"""Models in PyTorch and Paddle, which run in a child process under the user's own interpreter."""
