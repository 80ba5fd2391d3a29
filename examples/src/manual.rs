//! Has the examples of the manual's page on the patterns compiled as documentation tests.

#[cfg(all(doctest, feature = "databases"))]
#[doc = include_str!("../../docs/patterns.md")]
struct Manual;
