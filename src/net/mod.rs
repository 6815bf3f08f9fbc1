//! As `std::net`.
