"""The derived catalogue of many sessions, and the search over them."""
