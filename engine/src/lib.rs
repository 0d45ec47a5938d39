//! The capture and commit loop of afterimage.
