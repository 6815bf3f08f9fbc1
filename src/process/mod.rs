//! As `std::process`.
