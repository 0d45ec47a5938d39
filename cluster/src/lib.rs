//! Distributed SQL on Apache DataFusion Ballista.
