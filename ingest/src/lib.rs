//! Sources and decoders of afterimage.
