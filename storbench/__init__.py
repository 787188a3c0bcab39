"""Storage performance as a test."""
