"""A folder with everything needed to run a plan, the verdict it earned, and the machine it earned it on."""
