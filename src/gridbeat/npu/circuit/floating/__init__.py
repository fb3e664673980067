"""The float units that `npu.wide` builds on the store engine."""
