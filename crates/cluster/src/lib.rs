//! Configuring, launching and stopping nodes.
