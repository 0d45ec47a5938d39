//! Point-in-time SQL over the store of afterimage.
