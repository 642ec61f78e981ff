"""The layer protocol, layers in hook order, and the tables that their hooks compile to."""
