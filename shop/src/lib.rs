//! A seeded generator of marketplace change events.
