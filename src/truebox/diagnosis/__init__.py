"""Why a candidate fails the gate, found by experiment, and its repair."""
