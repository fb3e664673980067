"""From actions to the integer graph's operations, tracking where each value's elements are stored."""
