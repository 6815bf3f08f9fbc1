//! Thread identities that move with greenlane's tasks.
