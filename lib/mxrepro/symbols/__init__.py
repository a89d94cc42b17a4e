"""Networks written with MXNet's Symbol API."""
