"""Wire types of the app-server protocol, one module a family, for what is served."""
