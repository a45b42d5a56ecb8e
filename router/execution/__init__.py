"""Makes a request's calls at the engines, and reads their replies."""
