//! Statements stop when they are cancelled, and hold up no other client.
