"""The third stage: actions are shared between chip and host, fused, and lowered to the integer `Graph`."""
