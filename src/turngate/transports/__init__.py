"""How clients reach the server: stdio, WebSocket and a unix socket, and who may connect."""
