"""The mathematics environment, for five frameworks. Each module needs only its own framework's SDK, if any."""
