"""How clients reach the server: stdio, WebSocket, a unix socket and ASGI, and who may connect."""
