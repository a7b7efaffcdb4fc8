//! Regions as Raft groups: writes, delivery, splits and placement.
