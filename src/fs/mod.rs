//! As `std::fs`.
