"""The Dynamic Resource Allocation driver: devices go out in slices and come back in claims."""
