//! The SQL dialect and pipeline planner of afterimage.
