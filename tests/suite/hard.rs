//! Rewritten programs against the same as written, on data built to hurt.
