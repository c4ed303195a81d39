"""Measuring a subject: its accuracy against labels, and its speed."""
