"""The steps of `sf.write` on the driver."""
