//! Keyed state, hash-diff and incremental operators of afterimage.
