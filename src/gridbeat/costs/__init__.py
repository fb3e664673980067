"""What events and parts cost: energy and area."""
