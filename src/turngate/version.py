"""The release of turngate, and the version of the protocol that it speaks."""

RELEASE = "0.1.0"
PROTOCOL_VERSION = "0.173.0"
