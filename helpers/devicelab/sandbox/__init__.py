"""Have the operating system keep a diagnostic run away from the user's files and the network. See docs/sandbox.md."""
