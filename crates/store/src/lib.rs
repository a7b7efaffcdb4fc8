//! The log, segments and manifests on one node's disk.
