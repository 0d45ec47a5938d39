//! Types, rows, keys and positions of afterimage.
