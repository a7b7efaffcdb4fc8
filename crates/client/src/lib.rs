//! The Ninecell client library.
