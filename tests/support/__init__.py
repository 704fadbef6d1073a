"""What the tests share: a real daemon, and a client that speaks the protocol directly."""
